#pragma once
#include "common.cuh"

// SplitMix64, as in backends/randomness.py.
constexpr u64 RANDOM_STRIDE = 0x9E3779B97F4A7C15ull;

// a * b in three instructions. The compiler takes four.
INLINE u64 wrapped_product(u64 a, u64 b) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .u32 a0, a1, b0, b1, low, high; .reg .u64 wide;"
      "  mov.b64 {a0, a1}, %0; mov.b64 {b0, b1}, %1;"
      "  mul.wide.u32 wide, a0, b0; mov.b64 {low, high}, wide;"
      "  mad.lo.u32 high, a0, b1, high; mad.lo.u32 high, a1, b0, high;"
      "  mov.b64 %0, {low, high}; }"
      : "+l"(a)
      : "l"(b));
  return a;
#else
  return a * b;
#endif
}

INLINE u64 scramble(u64 bits) {
  bits = wrapped_product(bits ^ bits >> 30, 0xBF58476D1CE4E5B9ull);
  bits = wrapped_product(bits ^ bits >> 27, 0x94D049BB133111EBull);
  return bits ^ bits >> 31;
}

INLINE u64 random_bits(u64 key, u64 index) { return scramble(key + index * RANDOM_STRIDE); }
