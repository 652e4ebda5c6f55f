// C's pow, with its special values. That for floats has no branch, unlike CUDA's.
#pragma once
#include "common.cuh"

constexpr float ROUNDER = 0x1.8p23f;  // Adding it rounds to an integer, held in the lowest bits.

struct TwoFloats {
  float high, low;
};

// log2(x) for x >= 0, to about 2^-30. For 0, infinity and NaN, only `high` has a meaning.
INLINE TwoFloats split_log2(float x) {
  // x = m * 2^exponent, where m is within a factor of about sqrt(2) of 1.
  const float rounded = __log2f(x) + ROUNDER, exponent = rounded - ROUNDER;
  const float m = fminf(__uint_as_float(__float_as_uint(x) - (__float_as_uint(rounded) << 23)), 2);

  // log2(m) = C * atanh(u), where u + u_low = (m - 1) / (m + 1).
  constexpr float C = 2.88539004f, C_LOW = 3.85192598e-8f;
  float inverse = m + 1;
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(inverse));
  const float f = m - 1, u = f * inverse, u_low = fmaf(-u, f, fmaf(-2, u, f)) * inverse, s = u * u;
  const float rest = fmaf(s, fmaf(s, fmaf(s, 0.43090573f, 0.576756418f), 0.961798251f), C_LOW);
  const float high = fmaf(u, C, exponent), lost = fmaf(u, C, exponent - high);
  return {high, fmaf(u, rest, fmaf(u_low, fmaf(3, rest, C), lost))};
}

// 2^(p * logarithm)
INLINE float exp2_of_product(float p, TwoFloats logarithm) {
  constexpr float BIASED = ROUNDER + 2 * 127;
  const float high = logarithm.high + logarithm.low, low = logarithm.low - (high - logarithm.high);
  const float rounded = fmaf(p, high, BIASED), f = fmaf(p, low, fmaf(p, high, BIASED - rounded));
  float y = fmaf(f, fmaf(f, 0.000153293106f, 0.00133909704f), 0.00961849932f);
  y = fmaf(f, fmaf(f, fmaf(f, fmaf(f, y, 0.0555035956f), 0.240226477f), 0.693147182f), 1);

  // Two factors share the exponent, so that the last product overflows or underflows as it should.
  const unsigned bits = __float_as_uint(rounded), half = bits << 22 & 0xff800000;
  y = y * __uint_as_float(half) * __uint_as_float((bits << 23) - half);
  const float rough = p * logarithm.high;
  return fabsf(rough) < 160 ? y : exp2f(rough);
}

// The special cases are masks and ranges that follow from p, which a thread's elements share.
INLINE float raised(float x, float p) {
  constexpr float LARGEST = 0x1.fffffep127f;  // As a power, it gives what infinity does.
  constexpr unsigned SIGN = 0x80000000, ONE = 0x3f800000;
  const bool undefined = p != p;
  p = undefined ? 0 : fminf(fmaxf(p, -LARGEST), LARGEST);
  const bool whole = truncf(p) == p, odd = whole & (2 * truncf(p / 2) != p);

  // NaN comes of so many bit patterns from the first: all but 1, or the finite negative numbers.
  const unsigned first = undefined ? ONE + 1 : SIGN + 0x00800000;
  const unsigned count = undefined ? ~0u : whole ? 0 : 0x7f000000;

  const unsigned bits = __float_as_uint(x);
  const unsigned base = bits & (p == 0 ? 0 : ~SIGN) | (p == 0 ? ONE : 0);
  const unsigned size = __float_as_uint(exp2_of_product(p, split_log2(__uint_as_float(base))));
  return __uint_as_float(bits - first < count ? ~SIGN : size | bits & (odd ? SIGN : 0));
}

INLINE double raised(double x, double p) { return pow(x, p); }
