// NumPy's arithmetic, where C++ has none or another. An integer division by zero gives 0.
#pragma once
#include "common.cuh"

INLINE i64 magnitude(i64 x) { return x < 0 ? -x : x; }
INLINE float magnitude(float x) { return fabsf(x); }
INLINE double magnitude(double x) { return fabs(x); }

// Bitwise for integers. Any other type holds a mask here.
INLINE i64 both(i64 a, i64 b) { return a & b; }
INLINE i64 either(i64 a, i64 b) { return a | b; }
template <class A, class B> INLINE bool both(A a, B b) { return a && b; }
template <class A, class B> INLINE bool either(A a, B b) { return a || b; }

INLINE i64 shifted_left(i64 a, i64 b) { return u64(b) < 64 ? u64(a) << b : 0; }
INLINE i64 shifted_right(i64 a, i64 b) { return a >> (u64(b) < 64 ? b : 63); }

INLINE i64 trunc_remainder(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }
template <class T> INLINE T trunc_remainder(T a, T b) { return fmod(a, b); }

template <class T> INLINE T floor_remainder(T a, T b) {
  const T rest = trunc_remainder(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE i64 trunc_quotient(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? -a : a / b; }
template <class T> INLINE T trunc_quotient(T a, T b) { return trunc(a / b); }

INLINE i64 floor_quotient(i64 a, i64 b) {
  return trunc_quotient(a, b) - (floor_remainder(a, b) != trunc_remainder(a, b));
}
template <class T> INLINE T floor_quotient(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  return rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
}

template <class T> INLINE T power(T a, T b) { return pow(a, b); }
INLINE i64 power(i64 a, i64 b) {
  if (b < 0) return magnitude(a) != 1 ? 0 : b % 2 ? a : 1;
  u64 result = 1;
  for (u64 factor = a; b; b /= 2, factor *= factor)
    if (b % 2) result *= factor;
  return result;
}
