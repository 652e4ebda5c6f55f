// Random numbers for a matrix whose rows follow one another in memory.
//
// Launch:  a block of 256 threads for each 256 * STRIP elements.
// Limit:   arithmetic. A thread's elements are a constant distance apart, so that no instruction
//          goes into their addresses, and only the last block tests for the end.
#include "noise.cuh"

struct Arguments {
  i64 size;
  Real* out;
  u64 key;
};

KERNEL void __launch_bounds__(256) run(const Arguments arguments) {
  const i64 start = i64(blockIdx.x) * (256 * STRIP), first = start + threadIdx.x;
  if (start + 256 * STRIP <= arguments.size) {
    Real* out = arguments.out + first;
    const u64 key = arguments.key + first * RANDOM_STRIDE;
    UNROLL for (int k = 0; k < STRIP; ++k)
      out[256 * k] = LAW::of(random_bits(key, 256 * k), Real());
  } else {
#pragma unroll 1
    for (i64 index = first; index < arguments.size; index += 256)
      arguments.out[index] = LAW::of(random_bits(arguments.key, index), Real());
  }
}
