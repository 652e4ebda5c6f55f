// Draws from 64 random bits, as backends/randomness.py defines them.
#pragma once
#include "formula.cuh"
#include "random.cuh"

struct Uniform {
  INLINE static float of(u64 bits, float) { return unsigned(bits >> 40) * 0x1p-24f; }
  INLINE static double of(u64 bits, double) { return (bits >> 11) * 0x1p-53; }
};
struct Normal {
  INLINE static float of(u64 bits, float) {
    const float share = fmaf(unsigned(bits >> 32), 0x1p-32f, 0x1p-33f);
    float radius = 2 * 0.693147181f * quick_log2(share);
    asm("abs.f32 %0, %0; sqrt.approx.ftz.f32 %0, %0;" : "+f"(radius));  // One instruction.
    return radius * __cosf(int(bits) * (3.14159265f * 0x1p-31f));
  }
  INLINE static double of(u64 bits, double) {
    return sqrt(-2 * log(((bits >> 32) + 0.5) * 0x1p-32)) * cospi(int(bits) * 0x1p-31);
  }
};
