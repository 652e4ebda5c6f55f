// y = the first `*count` rows of x, as `Target`, and then zeros. Without `count`, all of x.
//
// Launch:  a block of 256 threads for each 2048 elements of y.
// Limit:   bandwidth.
#include "halves.cuh"

template <class T> struct alignas(16) Eight {
  T at[8];
};

KERNEL void pad(const Store* __restrict__ x, const i64* count, i64 width, Target* __restrict__ y,
                i64 size) {
  const i64 given = count ? *count * width : size;
  const i64 first = (i64(blockIdx.x) * 256 + threadIdx.x) * 8;
  if (first + 8 <= given && u64(x) % 16 == 0) {
    const Eight<Store> in = *reinterpret_cast<const Eight<Store>*>(x + first);
    Eight<Target> out;
#pragma unroll
    for (int k = 0; k < 8; ++k) out.at[k] = Real(in.at[k]);
    *reinterpret_cast<Eight<Target>*>(y + first) = out;
  } else {
    for (i64 i = first; i < min(first + 8, size); ++i) y[i] = i < given ? Real(x[i]) : Real(0);
  }
}
