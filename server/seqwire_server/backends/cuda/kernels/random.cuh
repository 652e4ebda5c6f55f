#pragma once
#include "common.cuh"

// SplitMix64, as in backends/randomness.py.
INLINE u64 random_bits(u64 key, u64 index) {
  u64 bits = key + index * 0x9E3779B97F4A7C15ull;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  return bits ^ bits >> 31;
}
