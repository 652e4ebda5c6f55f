// A formula for each element of up to CAPACITY tensors. With a REDUCTION, a block gives one number
// for its elements.
//
// Launch:  a block of 256 threads for each 256 * STRIP elements of each tensor.
// Needs:   operands without gaps, in the order of their output, or of one element if STEP is 0.
// Limit:   bandwidth. All of a thread's loads are issued before any is used.
#include "formula.cuh"

struct Extent {
  i64 sizes[CAPACITY], first_blocks[CAPACITY];
};

struct Place {
  int tensor = 0;
  i64 block, first, size;

  INLINE Place(const Extent& extent) {
    UNROLL for (int step = 32; step > 0; step /= 2)
      if (tensor + step < CAPACITY && extent.first_blocks[tensor + step] <= blockIdx.x) tensor += step;
    block = blockIdx.x - extent.first_blocks[tensor];
    first = block * 256 * STRIP + threadIdx.x, size = extent.sizes[tensor];
  }
  INLINE bool has(int k) const { return first + 256 * k < size; }
};

struct Strip {
  Real values[STRIP];
  INLINE Real operator[](int k) const { return values[k]; }
};

template <class T, int STEP> struct Listed {
  T* data[CAPACITY];

  INLINE Strip load(const Place& place) const {
    const T* own = data[place.tensor] + place.first * STEP;
    Strip strip;
    UNROLL for (int k = 0; k < STRIP; ++k)
      strip.values[k] = !STEP || place.has(k) ? Real(own[256 * k * STEP]) : 0;
    return strip;
  }
};

struct Arguments {
  Extent extent;
  Listed<Out, 1> out;
  INPUTS
};

KERNEL void __launch_bounds__(256) run(const Arguments arguments) {
  const Place place(arguments.extent);
  Out* out = arguments.out.data[place.tensor];
  LOADS
#ifdef REDUCTION
  Real own = REDUCTION::none(Real());
  UNROLL for (int at = 0; at < STRIP; ++at)
    if (place.has(at)) own = REDUCTION()(own, Real(FORMULA));
  const double all = block_reduce<256>(double(own), REDUCTION());
  if (threadIdx.x == 0) out[place.block] = all;
#else
  UNROLL for (int at = 0; at < STRIP; ++at)
    if (place.has(at)) out[place.first + 256 * at] = Out(FORMULA);
#endif
}
