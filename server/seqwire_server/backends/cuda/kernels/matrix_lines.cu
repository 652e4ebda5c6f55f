// A formula that reduces lines: the rows of a matrix, its columns, or groups within its rows.
//
// A team of TEAM threads takes a line, in batches of BATCH elements a thread. If HELD, one batch is
// the whole line, which is then read once and stays in registers through every reduction.
// Otherwise each reduction reads it again. Neighbouring threads are of one team, or if ACROSS,
// of neighbouring lines: whichever touches neighbouring memory.
//
// REDUCTIONS holds a statement for each reduction. FORMULA gives each element of the output, or
// if REDUCED the only one of its line.
#include "matrix.cuh"

constexpr int LINES = BLOCK / TEAM;  // In a block.

struct Extent {
  i64 count, inner, length;  // Line n is [n / inner, n % inner, :].
};

struct At {
  int slot;      // Within the batch.
  int position;  // Within the line. Past its end, this is the last.
  bool real;
};

struct Line {
  i64 outer, inner;
  unsigned length, member, slot;
  bool real;  // A team beyond the last line repeats that, and stores nothing.

  INLINE Line(const Extent& extent) : length(extent.length) {
    member = ACROSS ? threadIdx.x / LINES : threadIdx.x % TEAM;
    slot = ACROSS ? threadIdx.x % LINES : threadIdx.x / TEAM;
    const u64 wanted = u64(blockIdx.x) * LINES + slot, index = min(wanted, u64(extent.count - 1));
    real = wanted == index;
    outer = index / u64(extent.inner), inner = index - outer * extent.inner;
  }

  INLINE At at(unsigned start, int slot) const {
    const unsigned position = start + slot * TEAM + member;
    return {slot, int(min(position, length - 1)), position < length};
  }

  template <class T, class Op> INLINE T across_team(T value, Op op) const {
    constexpr int IN_WARP = ACROSS ? 1 : TEAM < 32 ? TEAM : 32, PARTS = TEAM / IN_WARP;
    UNROLL for (int offset = IN_WARP / 2; offset > 0; offset /= 2)
      value = op(value, __shfl_xor_sync(ALL_LANES, value, offset));
    if constexpr (PARTS > 1) {
      __shared__ T parts[PARTS][LINES];
      __syncthreads();  // An earlier reduction may still be reading.
      if (member % IN_WARP == 0) parts[member / IN_WARP][slot] = value;
      __syncthreads();
      value = parts[0][slot];
      UNROLL for (int part = 1; part < PARTS; ++part) value = op(value, parts[part][slot]);
    }
    return value;
  }

  template <class Op, class F> INLINE auto in_batch(unsigned start, Op op, F f) const {
    using T = decltype(f(At()));
    T result;
    UNROLL for (int slot = 0; slot < BATCH; ++slot) {
      const At place = at(start, slot);
      const T value = f(place), counted = place.real ? value : Op::none(T());
      result = slot ? op(result, counted) : counted;
    }
    return result;
  }

  // Every member of the team gets the result.
  template <class Op, class F> INLINE auto reduce(Op op, F f) const {
    auto result = in_batch(0, op, f);
    if (!HELD) {
      double wide = result;  // A long sum would drift in float.
      for (unsigned start = TEAM * BATCH; start < length; start += TEAM * BATCH)
        wide = op(wide, double(in_batch(start, op, f)));
      result = wide;
    }
    return across_team(result, op);
  }
};

template <class T, bool DENSE> struct Streamed {
  T* data;
  i64 stride;
  INLINE T& operator[](At at) const { return data[DENSE ? at.position : at.position * stride]; }
};

struct Held {
  Real values[BATCH];
  INLINE Real operator[](At at) const { return values[at.slot]; }
};

template <class T, bool DENSE> struct Lined {
  T* data;
  i64 outer_stride, inner_stride, stride;

  INLINE Streamed<T, DENSE> of(const Line& line) const {
    return {data + line.outer * outer_stride + line.inner * inner_stride, stride};
  }

  INLINE auto load(const Line& line) const {
    if constexpr (HELD) {
      Held held;
      UNROLL for (int slot = 0; slot < BATCH; ++slot) held.values[slot] = of(line)[line.at(0, slot)];
      return held;
    } else {
      return of(line);
    }
  }
};

struct Arguments {
  Extent extent;
  OUT out;
  INPUTS
};

// Launch: a block of BLOCK for each LINES lines.
KERNEL void __launch_bounds__(BLOCK) run(const Arguments arguments) {
  const Line place(arguments.extent);
  LOADS
  REDUCTIONS
  const auto out = arguments.out.of(place);
  if (REDUCED) {
    const At at = place.at(0, 0);
    if (place.real && place.member == 0) out[at] = FORMULA;
  } else {
    for (unsigned start = 0; start < (HELD ? 1 : place.length); start += TEAM * BATCH) {
      Real values[BATCH];
      UNROLL for (int slot = 0; slot < BATCH; ++slot) {
        const At at = place.at(start, slot);
        values[slot] = FORMULA;
      }
      UNROLL for (int slot = 0; slot < BATCH; ++slot) {
        const At at = place.at(start, slot);
        if (place.real && at.real) out[at] = values[slot];
      }
    }
  }
}
