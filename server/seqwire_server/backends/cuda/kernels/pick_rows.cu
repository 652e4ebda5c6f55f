// pick_rows, on dense tensors of any type.
//
// Launch:  a warp for each row of the result, in blocks of 256 threads.
// Limit:   bandwidth.
// Oracle:  operations/packing.py.
#include "copy_row.cuh"

KERNEL void pick_rows(i64 count, i64 height, i64 row_bytes, const int* rows, const char* x,
                      char* result) {
  const i64 own = i64(blockIdx.x) * 8 + threadIdx.x / 32;
  if (own >= count) return;
  const i64 row = rows[own];
  copy_row(result + own * row_bytes, row >= 0 && row < height ? x + row * row_bytes : nullptr,
           row_bytes);
}
