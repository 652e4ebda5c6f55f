// A warp's copy of some bytes, in the widest words that their alignment allows.
#pragma once
#include "common.cuh"

template <class Word> INLINE void copy_words(char* target, const char* source, i64 bytes) {
  const Word* __restrict__ from = reinterpret_cast<const Word*>(source);
  Word* __restrict__ to = reinterpret_cast<Word*>(target);
#pragma unroll 4
  for (i64 k = threadIdx.x % 32; k < bytes / i64(sizeof(Word)); k += 32)
    to[k] = from ? from[k] : Word{};
}

// A null source gives zeros.
INLINE void copy_row(char* target, const char* source, i64 bytes) {
  const u64 alignment = bytes | u64(target) | u64(source);
  if (alignment % 16 == 0) copy_words<uint4>(target, source, bytes);
  else if (alignment % 4 == 0) copy_words<unsigned>(target, source, bytes);
  else if (alignment % 2 == 0) copy_words<unsigned short>(target, source, bytes);
  else copy_words<u8>(target, source, bytes);
}
