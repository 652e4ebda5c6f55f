// What the kernels of formulas share. Oracle: backends/cpu/primitives.py.
//
// Each fixes an access pattern, and macros from primitives/tracing.py supply the arithmetic:
// INPUTS declares the inputs x0, x1, ... among the arguments, LOADS fetches each for the thread,
// and FORMULA is an expression in x0[at], x1[at], ... Arguments come as one struct, whose fields
// all take eight bytes. Strides count elements.
#pragma once
#include "arithmetic.cuh"
#include "halves.cuh"
#include "power.cuh"

#define INFINITY __longlong_as_double(0x7ff0000000000000ll)
#define UNROLL _Pragma("unroll")

// NumPy's, which keep a NaN.
template <class T> INLINE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
INLINE float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE float smaller(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif
INLINE Real maximum(Real a, Real b) { return larger(a, b); }
INLINE Real minimum(Real a, Real b) { return smaller(a, b); }
INLINE Real sign(Real x) { return x > 0 ? 1 : x < 0 ? -1 : x; }

// One instruction, within 2^-22 or two roundings. It serves where the result goes into exp2.
INLINE float quick_log2(float x) { return __log2f(x); }
INLINE double quick_log2(double x) { return log2(x); }

// CuPy compiles with subnormal floats flushed to zero. A change of precision keeps them.
INLINE void convert(float& to, double x) { asm("cvt.rn.f32.f64 %0, %1;" : "=f"(to) : "d"(x)); }
INLINE void convert(double& to, float x) { asm("cvt.f64.f32 %0, %1;" : "=d"(to) : "f"(x)); }
INLINE void convert(Real& to, Real x) { to = x; }

// Reductions. `none` is the value that changes no result.
struct Total : Sum {
  template <class T> INLINE static T none(T) { return 0; }
};
struct Product {
  template <class T> INLINE T operator()(T a, T b) const { return a * b; }
  template <class T> INLINE static T none(T) { return 1; }
};
struct Largest {
  template <class T> INLINE T operator()(T a, T b) const { return larger(a, b); }
  template <class T> INLINE static T none(T) { return -INFINITY; }
  INLINE static i64 none(i64) { return -0x7fffffffffffffffll - 1; }
};
struct Smallest {
  template <class T> INLINE T operator()(T a, T b) const { return smaller(a, b); }
  template <class T> INLINE static T none(T) { return INFINITY; }
  INLINE static int none(int) { return 0x7fffffff; }
  INLINE static i64 none(i64) { return 0x7fffffffffffffffll; }
};

template <class T> struct Strided {
  T* data;
  i64 row_stride, col_stride;
  INLINE T* address(i64 row, i64 col) const { return data + row * row_stride + col * col_stride; }
};

struct Constant {
  Real value;
  template <class At> INLINE Real operator[](At) const { return value; }
};
struct Scalar {
  double value;
  template <class Place> INLINE Constant load(const Place&) const { return {Real(value)}; }
};
