// Building blocks of the layers. Oracle: backends/cpu/backend.py.
#include "halves.cuh"
#include "random.cuh"

// y has `size` elements, of which those after `*count` rows are zero.
//
// Launch: a block of 256 threads for each 1024 elements.
KERNEL void dropout(const Store* __restrict__ x, const i64* count, i64 width, Store* __restrict__ y,
                    i64 size, const u64* key, u64 threshold, double scale) {
  const i64 first = i64(blockIdx.x) * 1024 + threadIdx.x, given = *count * width;
  Real values[4];
#pragma unroll
  for (int k = 0; k < 4; ++k) values[k] = first + 256 * k < given ? Real(x[first + 256 * k]) : 0;
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const i64 index = first + 256 * k;
    if (index < size)
      y[index] = random_bits(*key, index) >> 32 >= threshold ? values[k] * Real(scale) : 0;
  }
}

// Launch: blocks (8 rows, any number) of (32, 8) threads.
KERNEL void add_bias(Store* rows, i64 count, i64 width, const Real* __restrict__ bias) {
  const i64 row = i64(blockIdx.x) * 8 + threadIdx.y;
  if (row >= count) return;
  rows += row * width;
#pragma unroll 8
  for (i64 column = blockIdx.y * 32 + threadIdx.x; column < width; column += gridDim.y * 32)
    rows[column] = Real(rows[column]) + bias[column];
}

// target[indexes[s]] += the sum of rows[order[i]] for i from bounds[s] to bounds[s + 1].
//
// Launch:  blocks (s, any number) of (32, 8) threads. The indexes differ, so no atomics are needed.
KERNEL void add_to_rows(Real* target, const Store* __restrict__ rows, i64 width,
                        const i64* indexes, const i64* bounds, const i64* __restrict__ order) {
  __shared__ Real partial[8][32];
  const i64 begin = bounds[blockIdx.x], end = bounds[blockIdx.x + 1];
  if (begin == end) return;
  for (i64 first = blockIdx.y * 32; first < width; first += gridDim.y * 32) {
    const i64 column = first + threadIdx.x;
    Real sum = 0;
    if (column < width)
#pragma unroll 8
      for (i64 i = begin + threadIdx.y; i < end; i += 8)
        sum += Real(rows[order[i] * width + column]);
    partial[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y == 0 && column < width) {
      for (int k = 1; k < 8; ++k) sum += partial[k][threadIdx.x];
      target[indexes[blockIdx.x] * width + column] += sum;
    }
    __syncthreads();
  }
}

// target += the sum of the rows, for one pair of them or two.
//
// Launch:  a block of (32, 32) threads for each 32 columns and each pair.
KERNEL void add_column_sums(i64 count, i64 width, Real* target, const Store* rows,
                            Real* second_target, const Store* second_rows) {
  if (blockIdx.y == 1) target = second_target, rows = second_rows;
  __shared__ Real partial[32][33];
  i64 column = i64(blockIdx.x) * 32 + threadIdx.x;
  Real sum = 0;
  if (column < width)
#pragma unroll 16
    for (i64 row = threadIdx.y; row < count; row += 32) sum += Real(rows[row * width + column]);
  partial[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  sum = warp_reduce(partial[threadIdx.x][threadIdx.y], Sum());
  column = i64(blockIdx.x) * 32 + threadIdx.y;
  if (threadIdx.x == 0 && column < width) target[column] += sum;
}
