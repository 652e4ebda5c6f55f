// dropout: the mask, and y = x * mask * scale, in one pass.
//
// Launch:  a block of 256 threads for each 1024 elements.
// Needs:   dense operands.
// Limit:   bandwidth. All of a thread's loads are issued before any is used.
// Oracle:  operations/random.py.
#include "noise.cuh"

KERNEL void __launch_bounds__(256)
    dropout(i64 size, const u64* key, double p, double scale, const Store* __restrict__ x,
            Store* __restrict__ y, bool* __restrict__ mask) {
  const i64 first = i64(blockIdx.x) * 1024 + threadIdx.x;
  Real values[4];
  UNROLL for (int k = 0; k < 4; ++k)
    values[k] = first + 256 * k < size ? Real(x[first + 256 * k]) : 0;
  UNROLL for (int k = 0; k < 4; ++k)
    if (const i64 index = first + 256 * k; index < size) {
      const bool kept = Uniform::of(random_bits(*key, index), 0.f) >= float(p);
      mask[index] = kept;
      y[index] = values[k] * (kept ? Real(scale) : 0);
    }
}
