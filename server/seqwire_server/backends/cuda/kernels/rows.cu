// Building blocks of the layers. Oracle: backends/cpu/backend.py.
#include "halves.cuh"
#include "random.cuh"

// Launch: a block of 256 threads for each 1024 elements.
KERNEL void dropout(const Store* __restrict__ x, Store* __restrict__ y, i64 size, u64 key,
                    u64 threshold, double scale) {
  const i64 first = i64(blockIdx.x) * 1024 + threadIdx.x;
  Real values[4];
#pragma unroll
  for (int k = 0; k < 4; ++k) values[k] = first + 256 * k < size ? Real(x[first + 256 * k]) : 0;
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const i64 index = first + 256 * k;
    if (index < size)
      y[index] = random_bits(key, index) >> 32 >= threshold ? values[k] * Real(scale) : 0;
  }
}

// target[indexes[s]] += the sum of rows[order[i]] for i from bounds[s] to bounds[s + 1].
//
// Launch:  blocks (s, any number) of (32, 8) threads. The indexes differ, so no atomics are needed.
KERNEL void add_to_rows(Real* target, const Real* __restrict__ rows, i64 width, const i64* indexes,
                        const i64* bounds, const i64* __restrict__ order) {
  __shared__ Real partial[8][32];
  const i64 begin = bounds[blockIdx.x], end = bounds[blockIdx.x + 1];
  for (i64 first = blockIdx.y * 32; first < width; first += gridDim.y * 32) {
    const i64 column = first + threadIdx.x;
    Real sum = 0;
    if (column < width)
#pragma unroll 8
      for (i64 i = begin + threadIdx.y; i < end; i += 8) sum += rows[order[i] * width + column];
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
KERNEL void add_column_sums(i64 count, i64 width, Real* target, const Real* rows,
                            Real* second_target, const Real* second_rows) {
  if (blockIdx.y == 1) target = second_target, rows = second_rows;
  __shared__ Real partial[32][33];
  i64 column = i64(blockIdx.x) * 32 + threadIdx.x;
  Real sum = 0;
  if (column < width)
#pragma unroll 16
    for (i64 row = threadIdx.y; row < count; row += 32) sum += rows[row * width + column];
  partial[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  sum = warp_reduce(partial[threadIdx.x][threadIdx.y], Sum());
  column = i64(blockIdx.x) * 32 + threadIdx.y;
  if (threadIdx.x == 0 && column < width) target[column] += sum;
}
