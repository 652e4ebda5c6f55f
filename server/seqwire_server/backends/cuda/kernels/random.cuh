#pragma once
#include "common.cuh"

// SplitMix64, as in backends/randomness.py.
constexpr u64 RANDOM_STRIDE = 0x9E3779B97F4A7C15ull;

INLINE u64 scramble(u64 bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  return bits ^ bits >> 31;
}

INLINE u64 random_bits(u64 key, u64 index) { return scramble(key + index * RANDOM_STRIDE); }
