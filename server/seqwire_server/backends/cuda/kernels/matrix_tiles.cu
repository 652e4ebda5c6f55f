// A formula for each element of a matrix: stored, or reduced.
//
// A block of 256 threads takes a tile. Threads lie side by side along the columns, which the host
// makes the axis that is dense in memory, and each takes a strip of STRIP rows. All of a strip's
// loads are issued before any is used. They are of one element each, so no view is ever unaligned.
#include "formula.cuh"
#include "noise.cuh"

struct Tiling {
  i64 rows, cols;
  i64 lanes_log2;  // A tile's width. The other threads go down.
  i64 across;      // Tiles in a row of them.
  i64 count;
  i64 triangle;  // Write only where col - row has this sign; with 0, everywhere.
};

struct Tile {
  unsigned rows, cols, top, left, height, width;
  unsigned row, col, step;  // The thread has the elements (row + k * step, col)
  int count;                // for k below this.

  INLINE Tile(const Tiling& tiling, unsigned index) : rows(tiling.rows), cols(tiling.cols) {
    const int lanes_log2 = tiling.lanes_log2;
    const unsigned down = index / unsigned(tiling.across);
    width = 1 << lanes_log2, step = 256 >> lanes_log2, height = step * STRIP;
    top = down * height, left = (index - down * unsigned(tiling.across)) * width;
    row = top + (threadIdx.x >> lanes_log2), col = left + (threadIdx.x & (width - 1));
    count = row < rows && col < cols ? (rows - row + step - 1) >> (8 - lanes_log2) : 0;
  }
};

struct Strip {
  Real values[STRIP];
  INLINE Real operator[](int k) const { return values[k]; }
};

template <class T> INLINE Strip load_strip(const T* first, i64 step, int count) {
  T values[STRIP];
  UNROLL for (int k = 0; k < STRIP; ++k, first += step) values[k] = k < count ? *first : 0;
  Strip strip;
  UNROLL for (int k = 0; k < STRIP; ++k) convert(strip.values[k], values[k]);
  return strip;
}

template <class T> struct Direct : Strided<T> {
  INLINE Strip load(const Tile& tile) const {
    return load_strip(this->address(tile.row, tile.col), tile.step * this->row_stride, tile.count);
  }
};

// One value for each column.
template <class T> struct Flat : Strided<T> {
  INLINE Constant load(const Tile& tile) const {
    Constant constant;
    convert(constant.value, tile.count ? *this->address(0, tile.col) : 0);
    return constant;
  }
};

// An operand that is dense along its rows instead. A tile of 64 x 64 is transposed on the chip,
// so STRIP must be 16.
INLINE Strip transpose(const Strip& other) {
  __shared__ Real buffer[64][65];
  const int lane = threadIdx.x % 64, line = threadIdx.x / 64;
  Strip strip;
  __syncthreads();  // An earlier operand may still be read.
  UNROLL for (int k = 0; k < STRIP; ++k) buffer[line + 4 * k][lane] = other[k];
  __syncthreads();
  UNROLL for (int k = 0; k < STRIP; ++k) strip.values[k] = buffer[lane][line + 4 * k];
  return strip;
}

template <class T> struct Transposed : Strided<T> {
  INLINE Strip load(const Tile& tile) const {
    const unsigned row = tile.top + threadIdx.x % 64, col = tile.left + threadIdx.x / 64;
    const int count = row < tile.rows && col < tile.cols ? (tile.cols - col + 3) / 4 : 0;
    return transpose(load_strip(this->address(row, col), 4 * this->col_stride, count));
  }
};

template <class T, bool BY_ROW, bool BY_COL> struct Picked : Strided<T> {
  const int *rows, *cols;
  INLINE Strip load(const Tile& tile) const {
    const unsigned own = min(tile.col, tile.cols - 1), col = BY_COL ? cols[own] : own;
    if constexpr (BY_ROW) {
      // Nothing is conditional, so that all of a strip's loads are in flight together.
      int picks[STRIP];
      UNROLL for (int k = 0; k < STRIP; ++k)
        picks[k] = rows[min(tile.row + k * tile.step, tile.rows - 1)];
      Strip strip;
      UNROLL for (int k = 0; k < STRIP; ++k) strip.values[k] = *this->address(picks[k], col);
      return strip;
    } else {
      return load_strip(this->address(tile.row, col), tile.step * this->row_stride, tile.count);
    }
  }
};

template <class T> struct Folded : Strided<T> {
  i64 rows, cols;
  INLINE Strip load(const Tile& tile) const {
    double sums[STRIP] = {};
    for (i64 top = 0; top < rows; top += tile.rows)
      for (i64 left = 0; left < cols; left += tile.cols) {
        const T* first = this->address(top + tile.row, left + tile.col);
        const Strip part = load_strip(first, tile.step * this->row_stride, tile.count);
        UNROLL for (int k = 0; k < STRIP; ++k) sums[k] += part[k];
      }
    Strip strip;
    UNROLL for (int k = 0; k < STRIP; ++k) strip.values[k] = sums[k];
    return strip;
  }
};

template <class Law> struct Noise {
  u64 key, row_stride, col_stride;
  INLINE Strip load(const Tile& tile) const {
    const u64 step = tile.step * row_stride * RANDOM_STRIDE;
    u64 state = key + (tile.row * row_stride + tile.col * col_stride) * RANDOM_STRIDE;
    Strip strip;
    UNROLL for (int k = 0; k < STRIP; ++k, state += step)
      strip.values[k] = Law::of(scramble(state), Real());
    return strip;
  }
};

struct Arguments {
  Tiling tiling;
  Strided<Real> out;
  INPUTS
};

#ifndef REDUCTION

// Launch: a block for each tile.
KERNEL void __launch_bounds__(256) run(const Arguments arguments) {
  const Tile place(arguments.tiling, blockIdx.x);
  const int triangle = TRIANGLE ? arguments.tiling.triangle : 0;
  if (triangle > 0 && place.left + place.width <= place.top) return;
  if (triangle < 0 && place.top + place.height <= place.left) return;
  LOADS
  Real* out = arguments.out.address(place.row, place.col);
  const i64 step = place.step * arguments.out.row_stride;
  UNROLL for (int at = 0; at < STRIP; ++at, out += step) {
    const unsigned row = place.row + at * place.step;
    const Real value = FORMULA;
    if (at < place.count && (!triangle || (triangle > 0 ? place.col > row : place.col < row)))
      *out = value;
  }
}

#else

// Launch: any number of blocks. Each leaves its part of the result in a column of `out`.
KERNEL void __launch_bounds__(256) run(const Arguments arguments) {
  const REDUCTION combine;
  Real result = REDUCTION::none(Real());
  for (unsigned index = blockIdx.x; index < arguments.tiling.count; index += gridDim.x) {
    const Tile place(arguments.tiling, index);
    LOADS
    UNROLL for (int at = 0; at < STRIP; ++at)
      if (at < place.count) result = combine(result, Real(FORMULA));
  }
  result = block_reduce<256>(result, combine);
  if (threadIdx.x == 0) arguments.out.data[blockIdx.x] = result;
}

#endif
