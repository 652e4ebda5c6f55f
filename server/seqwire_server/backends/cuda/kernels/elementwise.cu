// A formula for each element of a tensor of any types, strides and RANK.
//
// Launch:  a block of 256 threads for each 256 * STRIP elements, counted along the last axis first.
//          The host orders the axes as they are in the output's memory, and merges those it can.
// Limit:   bandwidth. All of a thread's loads are issued before any is used.
#include "formula.cuh"

// Below 2^31, n / size is (the high word of n * multiplier, plus n) >> shift.
struct Divisor {
  i64 size, multiplier, shift;
  INLINE unsigned divide(unsigned n) const { return (__umulhi(n, multiplier) + n) >> shift; }
  INLINE u64 divide(u64 n) const { return n / size; }
};

struct Extent {
  i64 size;
  Divisor axes[RANK];
};

// The indexes of a thread's elements. Past the end they are the last element's.
struct Place {
  Index index[STRIP][RANK];
  bool real[STRIP];

  INLINE Place(const Extent& extent) {
    UNROLL for (int k = 0; k < STRIP; ++k) {
      Index rest = (Index(blockIdx.x) * STRIP + k) * 256 + threadIdx.x;
      real[k] = rest < Index(extent.size);
      rest = real[k] ? rest : Index(extent.size - 1);
      UNROLL for (int axis = RANK - 1; axis > 0; --axis) {
        const Index above = extent.axes[axis].divide(rest);
        index[k][axis] = rest - above * Index(extent.axes[axis].size), rest = above;
      }
      index[k][0] = rest;
    }
  }
};

struct Strip {
  Real values[STRIP];
  INLINE Real operator[](int k) const { return values[k]; }
};

template <class T> struct Tensor {
  T* data;
  i64 strides[RANK];

  INLINE T* address(const Place& place, int k) const {
    Index offset = 0;
    UNROLL for (int axis = 0; axis < RANK; ++axis)
      offset += place.index[k][axis] * Index(strides[axis]);
    return data + Signed(offset);
  }
  INLINE Strip load(const Place& place) const {
    Strip strip;
    UNROLL for (int k = 0; k < STRIP; ++k) strip.values[k] = Real(*address(place, k));
    return strip;
  }
};

struct Arguments {
  Extent extent;
  Tensor<Out> out;
  INPUTS
};

KERNEL void __launch_bounds__(256) run(const Arguments arguments) {
  const Place place(arguments.extent);
  LOADS
  UNROLL for (int at = 0; at < STRIP; ++at)
    if (place.real[at]) *arguments.out.address(place, at) = Out(FORMULA);
}
