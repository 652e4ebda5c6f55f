// Moves rows between a dense padded batch and its packed form. Unpacking zeroes the padding.
//
// Launch:  a warp for each frame of each sequence, in blocks of 256 threads. More may come.
// Limit:   bandwidth.
#include "packing.cuh"

template <class Word>
INLINE void move_row(char* padded, char* packed, i64 row_bytes, bool unpack) {
  const Word* __restrict__ from = reinterpret_cast<Word*>(unpack ? packed : padded);
  Word* __restrict__ to = reinterpret_cast<Word*>(unpack ? padded : packed);
#pragma unroll 4
  for (i64 k = threadIdx.x % 32; k < row_bytes / i64(sizeof(Word)); k += 32)
    to[k] = from ? from[k] : Word{};
}

KERNEL void move_rows(const i64* sizes, const i64* table, i64 batch, i64 batch_first, i64 row_bytes,
                      char* padded, char* packed, i64 unpack) {
  const Packing packing(table, batch);
  const i64 frames = sizes[1];
  const unsigned cell = blockIdx.x * 8 + threadIdx.x / 32;
  const i64 t = cell / unsigned(batch), rank = cell % unsigned(batch);
  if (t >= frames) return;
  const bool real = t < packing.lengths[rank];
  if (!real && !unpack) return;
  const u64 alignment = row_bytes | u64(padded) | u64(packed);
  const i64 n = packing.order[rank];
  padded += (batch_first ? n * frames + t : t * batch + n) * row_bytes;
  packed = real ? packed + (packing.starts[t] + rank) * row_bytes : nullptr;
  if (alignment % 16 == 0) move_row<uint4>(padded, packed, row_bytes, unpack);
  else if (alignment % 4 == 0) move_row<unsigned>(padded, packed, row_bytes, unpack);
  else move_row<unsigned short>(padded, packed, row_bytes, unpack);
}
