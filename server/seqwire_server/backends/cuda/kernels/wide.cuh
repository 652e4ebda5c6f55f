// Probabilities too small for floating point, as mantissa * 2^exponent.
//
// A float32 logarithm near -10,000 has three decimals left. Here the exponent is a whole number,
// exact up to 2^24, and the mantissa keeps all its bits however small the probability gets. The
// exponent is stored as a Real, so that a score such as -1e30 loses digits and cannot overflow.
#pragma once
#include "ampere.cuh"

#define LOG2_E 1.4426950408889634

template <class T> INLINE T power_of_2(T x) { return sizeof(T) == 4 ? quick_exp2(x) : exp2(x); }

// The exponent of zero. A few of them add up without reaching -infinity.
constexpr Real LOWEST = sizeof(Real) == 4 ? -1e37 : -1e300;
// Of one factor that is not zero. A sequence's worth of these stays short of LOWEST.
constexpr double MAX_EXPONENT = sizeof(Real) == 4 ? 1e27 : 1e290;

struct alignas(2 * sizeof(Real)) Wide {
  Real mantissa, exponent;

  static INLINE Wide zero() { return {0, LOWEST}; }
  static INLINE Wide one() { return {1, 0}; }
  static INLINE Wide from_ln(double ln) {
    if (isinf(ln) && ln < 0) return zero();
    double value = ln * LOG2_E;
    if (fabs(value) > MAX_EXPONENT) value = copysign(MAX_EXPONENT, value);
    const double whole = floor(value);
    return {power_of_2(Real(value - whole)), Real(whole)};
  }

  INLINE bool is_zero() const { return mantissa == 0 || (exponent <= LOWEST && mantissa > 0); }
  INLINE double ln() const { return log(double(mantissa)) + exponent * 0.6931471805599453; }

  // The value divided by 2^top.
  INLINE Real over(Real top) const { return mantissa * power_of_2(exponent - top); }
};

// Brings a mantissa to [1, 2). Zero stays zero, and NaN stays NaN.
INLINE Wide normalised(float mantissa, float exponent) {
  const int bits = __float_as_int(mantissa) & 0x7f800000;
  return {Real(mantissa * __int_as_float(0x7f000000 - bits)),
          fmax(Real(exponent + ((bits >> 23) - 127)), LOWEST)};
}
INLINE Wide normalised(double mantissa, double exponent) {
  const int bits = __double2hiint(mantissa) & 0x7ff00000;
  return {Real(mantissa * __hiloint2double(0x7fe00000 - bits, 0)),
          fmax(Real(exponent + ((bits >> 20) - 1023)), LOWEST)};
}

INLINE Wide normalised(Wide a) { return normalised(a.mantissa, a.exponent); }

// Neither normalises. A mantissa that is not 0 stays at 1 or more, and grows.
INLINE Wide operator*(Wide a, Wide b) { return {a.mantissa * b.mantissa, a.exponent + b.exponent}; }
INLINE Wide operator+(Wide a, Wide b) {
  const Real top = fmax(a.exponent, b.exponent);
  return {a.over(top) + b.over(top), top};
}
