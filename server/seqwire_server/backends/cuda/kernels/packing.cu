// Moves rows between a dense padded batch and its packed form. Unpacking zeroes the padding.
//
// Launch:  a warp for each frame of each sequence, in blocks of 256 threads. More may come.
// Limit:   bandwidth.
#include "copy_row.cuh"
#include "packing.cuh"

KERNEL void move_rows(const i64* sizes, const i64* table, i64 batch, i64 batch_first, i64 row_bytes,
                      char* padded, char* packed, i64 unpack) {
  const Packing packing(table, batch);
  const i64 frames = sizes[1];
  const unsigned cell = blockIdx.x * 8 + threadIdx.x / 32;
  const i64 t = cell / unsigned(batch), rank = cell % unsigned(batch);
  if (t >= frames) return;
  const bool real = t < packing.lengths[rank];
  if (!real && !unpack) return;
  const i64 n = packing.order[rank];
  padded += (batch_first ? n * frames + t : t * batch + n) * row_bytes;
  packed = real ? packed + (packing.starts[t] + rank) * row_bytes : nullptr;
  copy_row(unpack ? padded : packed, unpack ? packed : padded, row_bytes);
}
