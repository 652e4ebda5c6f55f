// Conventions of every kernel here.
//
// CuPy passes a Python int as a 64-bit integer, a float as a double and None as a null pointer,
// so those are the types of all arguments. Macros set when compiling name two more: `Real`, float
// or double, to compute in, and `Store`, that or a 16-bit type, for activations in memory. No
// CUDA header is included, which leaves NVRTC as the only compiler that a host needs.
#pragma once

using i8 = signed char;
using u8 = unsigned char;
using i64 = long long;
using u64 = unsigned long long;

#define KERNEL extern "C" __global__
#define INLINE __device__ __forceinline__
#define ALL_LANES 0xffffffffu
#define LAST (1LL << 60)  // The `end` of a kernel's last slice: see slicing.py.

struct Sum {
  template <class T> INLINE T operator()(T a, T b) const { return a + b; }
};
struct Max {
  template <class T> INLINE T operator()(T a, T b) const { return fmax(a, b); }
};

// Combines a value from each lane, in a fixed order. Every lane gets the result.
template <class T, class Op> INLINE T warp_reduce(T value, Op op) {
#pragma unroll
  for (int offset = 16; offset > 0; offset /= 2)
    value = op(value, __shfl_xor_sync(ALL_LANES, value, offset));
  return value;
}

// The same over a one-dimensional block of THREADS.
template <int THREADS, class T, class Op> INLINE T block_reduce(T value, Op op) {
  __shared__ T of_warp[THREADS / 32];
  value = warp_reduce(value, op);
  __syncthreads();  // An earlier call may still be reading.
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
#pragma unroll
  for (int warp = 1; warp < THREADS / 32; ++warp) value = op(value, of_warp[warp]);
  return value;
}
