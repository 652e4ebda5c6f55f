// `contract`: a stack of matrix products whose operands have up to four axes for each of their
// rows, columns and terms, at any strides. With a view of windows for b, that is a convolution.
//
// Launch:  a block of 256 threads for each HEIGHT x WIDTH tile of c and each share of the terms.
//          With several shares, each has its own c, for the host to add.
// Limit:   gathering the operands, an element at a time. The next 32 terms are loaded into
//          registers while the last are multiplied: on tensor cores if TENSOR_CORES, from sm_80.
// Oracle:  backends/cpu/primitives.py.
#include "formula.cuh"
#if TENSOR_CORES && __CUDA_ARCH__ >= 800
#define MMA 1
#include "fragments.cuh"
#endif

constexpr int DEPTH = 32;                          // Terms in a step.
constexpr int PITCH = DEPTH + 16 / sizeof(Store);  // Eight rows then start in different banks.
constexpr int WARPS_ACROSS = WIDTH / 32;           // A warp has 32 columns, and so many rows:
constexpr int WARP_HEIGHT = HEIGHT * WARPS_ACROSS / 8;

struct Axes {
  i64 count, sizes[4];
};

// An index, as one for each axis. Past the end it is the last.
struct Place {
  Index at[4];
  INLINE Place(const Axes& axes, i64 index) {
    Unsigned rest = index < axes.count ? index : axes.count - 1;
    UNROLL for (int axis = 3; axis > 0; --axis) {
      const Unsigned size = axes.sizes[axis], above = size > 1 ? rest / size : rest;
      at[axis] = rest - above * size, rest = above;
    }
    at[0] = rest;
  }
  INLINE Index offset(const i64 (&strides)[4]) const {
    Index sum = 0;
    UNROLL for (int axis = 0; axis < 4; ++axis) sum += at[axis] * Index(strides[axis]);
    return sum;
  }
};

template <class T> struct Stack {
  T* data;
  i64 step, down[4], across[4];
};

struct Arguments {
  Axes rows, columns, terms;
  i64 shares, share_terms, share_step;
  Stack<const Store> a, b;  // b as its transpose, so that `across` is for the terms in both.
  Stack<Out> c;
  Stack<const Store> bias;
};

// The LINES rows of a tile of a, or columns of one of b, in shared memory.
template <int LINES> struct Tile {
  alignas(16) Store values[LINES][PITCH];
  alignas(16) Index line_offsets[LINES];
  alignas(16) Index term_offsets[256];  // For eight steps.
};

// A thread's part of the next tile. Neighbouring threads take neighbouring terms if BY_TERM, or
// else neighbouring lines: whichever are closer in memory.
template <int LINES, bool BY_TERM> struct Gather {
  static constexpr int COUNT = LINES / 8;
  struct alignas(COUNT * sizeof(Store) < 16 ? COUNT * sizeof(Store) : 16) Run {
    Store values[COUNT];
  } run;

  INLINE static int line() { return BY_TERM ? threadIdx.x / 32 * COUNT : threadIdx.x % LINES; }
  INLINE static int term() { return BY_TERM ? threadIdx.x % 32 : threadIdx.x / LINES * COUNT; }

  // Terms past the end are zeros. Lines past the end are anything, since no result has them.
  INLINE void load(const Tile<LINES>& tile, const Store* data, int step, int terms, int lines) {
    const Index* own = tile.term_offsets + step % 8 * DEPTH + term();
    const Index* others = BY_TERM ? tile.line_offsets + line() : own;
    const Store* start = data + (BY_TERM ? *own : tile.line_offsets[line()]);
    const int left = line() >= lines ? 0 : BY_TERM ? (term() < terms) * COUNT : terms - term();
    if (left >= COUNT) {
      UNROLL for (int n = 0; n < COUNT; ++n) run.values[n] = start[others[n]];
    } else {
      UNROLL for (int n = 0; n < COUNT; ++n)
        run.values[n] = !BY_TERM && n < left ? start[others[n]] : Store{};
    }
  }

  INLINE void store(Tile<LINES>& tile) {
#ifdef MMA
    UNROLL for (int n = 0; n < COUNT; ++n) round_for_mma(run.values[n]);
#endif
    if (BY_TERM) {
      UNROLL for (int n = 0; n < COUNT; ++n) tile.values[line() + n][term()] = run.values[n];
    } else {
      *reinterpret_cast<Run*>(&tile.values[line()][term()]) = run;
    }
  }
};

// A thread's sums, where tensor cores have them: [i][j][n] is for the row 16 i + 8 (n / 2) + lane / 4
// and the column 8 j + 2 (lane % 4) + n % 2 of its warp's.
using Sums = Real[WARP_HEIGHT / 16][4][4];

INLINE void multiply(Sums& sums, const Store (*a)[PITCH], const Store (*b)[PITCH]) {
  const int lane = threadIdx.x % 32;
#ifdef MMA
  constexpr int EACH = 16 / sizeof(Store);  // Terms in a row of a fragment.
  UNROLL for (int term = 0; term < DEPTH; term += 2 * EACH) {
    unsigned left[4], right[2][4];
    UNROLL for (int j = 0; j < 2; ++j)
      load_fragments(right[j], &b[16 * j + lane % 8 + lane / 16 * 8][term + lane / 8 % 2 * EACH]);
    UNROLL for (int i = 0; i < WARP_HEIGHT / 16; ++i) {
      load_fragments(left, &a[16 * i + lane % 16][term + lane / 16 * EACH]);
      UNROLL for (int j = 0; j < 4; ++j)
        mma<Store>(sums[i][j], left, right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]);
    }
  }
#else
#pragma unroll 2
  for (int term = 0; term < DEPTH; ++term)
    UNROLL for (int i = 0; i < WARP_HEIGHT / 16; ++i)
      UNROLL for (int j = 0; j < 4; ++j)
        UNROLL for (int n = 0; n < 4; ++n)
          sums[i][j][n] += Real(a[16 * i + n / 2 * 8 + lane / 4][term]) *
                           Real(b[8 * j + lane % 4 * 2 + n % 2][term]);
#endif
}

INLINE int at_most(i64 count, int most) { return count < most ? count : most; }

KERNEL void __launch_bounds__(256, 2) run(const Arguments given) {
  __shared__ Tile<HEIGHT> a;
  __shared__ Tile<WIDTH> b;
  const unsigned down = (given.rows.count + HEIGHT - 1) / HEIGHT;
  const unsigned across = (given.columns.count + WIDTH - 1) / WIDTH, shares = given.shares;
  const i64 top = i64(blockIdx.x % down) * HEIGHT, left = i64(blockIdx.x / down % across) * WIDTH;
  const i64 share = blockIdx.x / down / across % shares, stack = blockIdx.x / down / across / shares;
  const int height = at_most(given.rows.count - top, HEIGHT);
  const int width = at_most(given.columns.count - left, WIDTH);
  const Index first = share * given.share_terms;
  const Index terms = min(given.share_terms, given.terms.count - first);
  const Store *a_data = given.a.data + stack * given.a.step;
  const Store *b_data = given.b.data + stack * given.b.step;
  const int own = threadIdx.x, warp = own / 32, lane = own % 32;
  const int warp_top = warp / WARPS_ACROSS * WARP_HEIGHT, warp_left = warp % WARPS_ACROSS * 32;

  if (own < HEIGHT) a.line_offsets[own] = Place(given.rows, top + own).offset(given.a.down);
  if (own < WIDTH) b.line_offsets[own] = Place(given.columns, left + own).offset(given.b.down);
  Gather<HEIGHT, A_BY_TERM> next_a;
  Gather<WIDTH, B_BY_TERM> next_b;
  Sums sums = {};
  // Round `step` stores and multiplies what the round before has loaded.
  for (Index step = 0; (step - 1) * DEPTH < terms; ++step) {
    if (step) __syncthreads(), next_a.store(a), next_b.store(b);
    if (step % 8 == 0) {
      const Place place(given.terms, i64(first) + step * DEPTH + own);
      a.term_offsets[own] = place.offset(given.a.across);
      b.term_offsets[own] = place.offset(given.b.across);
    }
    __syncthreads();
    if (const int rest = at_most(terms - step * DEPTH, DEPTH); rest > 0) {
      next_a.load(a, a_data, step % 8, rest, height);
      next_b.load(b, b_data, step % 8, rest, width);
    }
    if (step && warp_top < height && warp_left < width)
      multiply(sums, a.values + warp_top, b.values + warp_left);
  }

  if (own < HEIGHT) {
    const Place place(given.rows, top + own);
    a.line_offsets[own] = place.offset(given.c.down);
    a.term_offsets[own] = place.offset(given.bias.down);
  }
  if (own < WIDTH) b.line_offsets[own] = Place(given.columns, left + own).offset(given.c.across);
  __syncthreads();
  Out* c = given.c.data + stack * given.c.step + share * given.share_step;
  UNROLL for (int i = 0; i < WARP_HEIGHT / 8; ++i) {
    const int row = warp_top + 8 * i + lane / 4;
    if (row >= height) break;
    const Store* bias = given.bias.data;
    const Real added = bias ? Real(bias[stack * given.bias.step + a.term_offsets[row]]) : 0;
    UNROLL for (int j = 0; j < 8; ++j)
      if (const int column = warp_left + j / 2 * 8 + lane % 4 * 2 + j % 2; column < width)
        c[a.line_offsets[row] + b.line_offsets[column]] =
            sums[i / 2][j / 2][i % 2 * 2 + j % 2] + added;
  }
}
