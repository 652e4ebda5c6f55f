// layer_norm_backward: dx, and each block's share of dweight and dbias, in one launch.
//
// Launch:  any number of blocks of 256 threads. A block takes every gridDim.x-th row, and a thread
//          always the same columns, so the shares [2, blocks, width] need no atomics.
// Needs:   dense operands, and at least one row for each block. `weight` may be null.
// Limit:   bandwidth. A row is read five times, but from the cache after the first.
// Oracle:  operations/normalization.py.
#include "halves.cuh"

template <class F> INLINE Real mean(i64 width, F term) {
  Real sum = 0;
  for (i64 column = threadIdx.x; column < width; column += 256) sum += term(column);
  return block_reduce<256>(sum, Sum()) / width;
}

KERNEL void __launch_bounds__(256)
    backward(i64 rows, i64 width, double eps, const Store* __restrict__ all_dy,
             const Store* __restrict__ all_x, const Store* __restrict__ weight,
             Store* __restrict__ dx, Real* __restrict__ shares) {
  Real* dweight = shares + blockIdx.x * width;
  Real* dbias = dweight + gridDim.x * width;
  for (i64 row = blockIdx.x; row < rows; row += gridDim.x) {
    const Store *x = all_x + row * width, *dy = all_dy + row * width;
    const auto weighted = [&](i64 n) { return Real(dy[n]) * (weight ? Real(weight[n]) : 1); };
    const Real centre = mean(width, [&](i64 n) { return Real(x[n]); });
    const auto centred = [&](i64 n) { return Real(x[n]) - centre; };
    const Real variance = mean(width, [&](i64 n) { return centred(n) * centred(n); });
    const Real scale = 1 / sqrt(variance + Real(eps));
    const Real level = mean(width, weighted);
    const Real along = scale * mean(width, [&](i64 n) { return weighted(n) * centred(n); });
    for (i64 n = threadIdx.x; n < width; n += 256) {
      const Real normal = centred(n) * scale;
      dx[row * width + n] = scale * (weighted(n) - level - normal * along);
      const bool first = row == blockIdx.x;
      dweight[n] = (first ? 0 : dweight[n]) + Real(dy[n]) * normal;
      dbias[n] = (first ? 0 : dbias[n]) + Real(dy[n]);
    }
  }
}
