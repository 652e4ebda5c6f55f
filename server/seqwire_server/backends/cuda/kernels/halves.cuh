// The 16-bit types that `Store` may name. They only hold numbers: arithmetic is in float.
#pragma once
#include "common.cuh"

struct Half {
  unsigned short bits;
  Half() = default;
  INLINE Half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  INLINE operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

struct BFloat {
  unsigned short bits;
  BFloat() = default;
  INLINE BFloat(float value) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const unsigned whole = __float_as_uint(value);
    bits = value != value ? 0x7fff : (whole + 0x7fff + (whole >> 16 & 1)) >> 16;
#endif
  }
  INLINE operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};
