// Tiles of attention's operands, and the two products of them on tensor cores.
//
// A warp holds 16 rows of one operand in registers. The block brings another through shared memory,
// COLUMNS rows at a time. Rows have WIDTH elements, of which those past an operand's end are zeros.
#pragma once
#include "formula.cuh"
#include "fragments.cuh"

constexpr int THREADS = 128, ROWS = 64;         // Of a block.
constexpr int EACH = 16 / sizeof(Store);        // Elements in a row of a fragment.
constexpr int STEPS = WIDTH / (2 * EACH);       // Instructions along a row.
constexpr int COLUMNS = STEPS <= 4 ? 64 : 32;   // Long rows leave fewer registers for scores.

// A lane's part of a warp's 16 rows. [j][n] is at `row_of` and `column_of` in the block's tile.
template <int COUNT> using Sums = float[COUNT / 8][4];
#define EACH_SUM(COUNT) \
  UNROLL for (int j = 0; j < COUNT / 8; ++j) UNROLL for (int n = 0; n < 4; ++n)
INLINE int row_of(int n) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + n / 2 * 8; }
INLINE int column_of(int j, int n) { return 8 * j + threadIdx.x % 4 * 2 + n % 2; }

// Combines the four lanes that share a row.
template <class Op> INLINE float along_row(float value, Op op) {
  value = op(value, __shfl_xor_sync(ALL_LANES, value, 1));
  return op(value, __shfl_xor_sync(ALL_LANES, value, 2));
}

template <class T> struct Matrix {
  T* data;
  i64 step;
  int rows, width;

  INLINE Store at(int row, int column) const {
    return row < rows && column < width ? data[row * step + column] : Store{};
  }
  INLINE void store(int top, const Sums<WIDTH>& sums, const float (&factors)[2]) const {
    EACH_SUM(WIDTH) {
      const int row = top + row_of(n), column = column_of(j, n);
      if (row < rows && column < width) data[row * step + column] = sums[j][n] * factors[n / 2];
    }
  }
};

INLINE unsigned bits_of(float x) { return __float_as_uint(x); }
template <class T> INLINE unsigned bits_of(T x) { return x.bits; }

struct Held {
  unsigned words[STEPS][4];

  INLINE Held(const Matrix<const Store>& from, int top) {
    UNROLL for (int step = 0; step < STEPS; ++step) UNROLL for (int n = 0; n < 4; ++n) {
      const int row = top + row_of(n % 2 * 2);
      const int column = (2 * step + n / 2) * EACH + threadIdx.x % 4 * (EACH / 4);
      words[step][n] = bits_of(from.at(row, column));
      if (EACH == 8) words[step][n] |= bits_of(from.at(row, column + 1)) << 16;
    }
  }
};

struct Tile {
  alignas(16) Store values[COLUMNS][WIDTH + EACH];  // Eight rows then start in different banks.

  INLINE void load(const Matrix<const Store>& from, int top) {
    constexpr int RUNS = WIDTH / EACH;
    if ((u64(from.data) | (from.step | from.width) * sizeof(Store)) % 16) {
#pragma unroll 1
      for (int k = threadIdx.x; k < COLUMNS * WIDTH; k += THREADS)
        values[k / WIDTH][k % WIDTH] = from.at(top + k / WIDTH, k % WIDTH);
      return;
    }
    UNROLL for (int k = 0; k < COLUMNS * RUNS / THREADS; ++k) {
      const int row = (k * THREADS + threadIdx.x) / RUNS, column = threadIdx.x % RUNS * EACH;
      uint4 run = {};
      if (top + row < from.rows && column < from.width)
        run = *reinterpret_cast<const uint4*>(from.data + (top + row) * from.step + column);
      *reinterpret_cast<uint4*>(&values[row][column]) = run;
    }
  }
};

// float32 is the sum of two TF32 numbers, which leaves three products that matter. Tensor cores
// round their sums towards zero, so the total is kept outside them.
template <class T>
INLINE void add_product(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  if constexpr (sizeof(T) == 2) {
    mma<T>(d, a, b0, b1);
  } else {
    const auto high = [](unsigned x) { return (x + 0x1000) & 0xffffe000; };
    const auto low = [=](unsigned x) {
      return bits_of(__uint_as_float(x) - __uint_as_float(high(x)));
    };
    const unsigned highs[4] = {high(a[0]), high(a[1]), high(a[2]), high(a[3])};
    const unsigned lows[4] = {low(a[0]), low(a[1]), low(a[2]), low(a[3])};
    float part[4] = {};
    mma<T>(part, lows, high(b0), high(b1));
    mma<T>(part, highs, low(b0), low(b1));
    mma<T>(part, highs, high(b0), high(b1));
    UNROLL for (int n = 0; n < 4; ++n) d[n] += part[n];
  }
}

// scores = a @ b.T
INLINE void multiply(Sums<COLUMNS>& scores, const Held& a, const Tile& b) {
  const int lane = threadIdx.x % 32;
  EACH_SUM(COLUMNS) scores[j][n] = 0;
  UNROLL for (int step = 0; step < STEPS; ++step) UNROLL for (int j = 0; j < COLUMNS / 8; j += 2) {
    unsigned right[4];
    const int row = 8 * j + lane % 8 + lane / 16 * 8;
    load_fragments(right, &b.values[row][(2 * step + lane / 8 % 2) * EACH]);
    add_product<Store>(scores[j], a.words[step], right[0], right[1]);
    add_product<Store>(scores[j + 1], a.words[step], right[2], right[3]);
  }
}

// sums += weights @ b
INLINE void accumulate(Sums<WIDTH>& sums, const Sums<COLUMNS>& weights, const Tile& b) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int j = 0; j < COLUMNS / 8; j += EACH / 4) {
    unsigned left[4], right[4];
    if constexpr (EACH == 8) {
      UNROLL for (int n = 0; n < 4; ++n) {
        const float* pair = weights[j + n / 2] + n % 2 * 2;
        left[n] = bits_of(Store(pair[0])) | bits_of(Store(pair[1])) << 16;
      }
      UNROLL for (int i = 0; i < WIDTH / 8; i += 2) {
        load_transposed_fragments(right, &b.values[8 * j + lane % 16][8 * i + lane / 16 * 8]);
        add_product<Store>(sums[i], left, right[0], right[1]);
        add_product<Store>(sums[i + 1], left, right[2], right[3]);
      }
    } else {  // The terms go in the order in which the lanes have them.
      UNROLL for (int n = 0; n < 4; ++n) left[n] = bits_of(weights[j][n % 2 * 2 + n / 2]);
      UNROLL for (int i = 0; i < WIDTH / 8; ++i) {
        UNROLL for (int n = 0; n < 2; ++n)
          right[n] = bits_of(b.values[column_of(j, n)][8 * i + lane / 4]);
        add_product<Store>(sums[i], left, right[0], right[1]);
      }
    }
  }
}
