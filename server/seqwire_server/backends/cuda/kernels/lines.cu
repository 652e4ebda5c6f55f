// A formula that reduces lines: any one axis of a tensor, or groups within a matrix's rows.
//
// A team of TEAM threads takes a line, in batches of BATCH elements a thread. If HELD, one batch is
// the whole line, which is then read once and stays in registers through every reduction.
// Otherwise each reduction reads it again. Neighbouring threads are of one team, or if ACROSS,
// of neighbouring lines: whichever touches neighbouring memory.
//
// REDUCTIONS holds a statement for each reduction. FORMULA gives each element of the output, or
// if REDUCED the only one of its line.
#include "formula.cuh"

constexpr int LINES = BLOCK / TEAM;  // Teams in a block.
constexpr bool SHORT = TEAM * BATCH <= 64;

// Lines are [outer, inner]. A team takes `rounds` of them, at one inner place.
struct Extent {
  i64 outers, inners, length, rounds;
};

// The element at first + slot * TEAM, if that is `real`.
struct At {
  unsigned first;
  int slot;
  bool real;
  INLINE int position() const { return first + slot * TEAM; }
};

// A long sum would drift in float.
template <class T> INLINE T widened(T value) { return value; }
INLINE double widened(float value) { return value; }

struct Line {
  unsigned outer, inner, member, slot;
  int length;  // 0 beyond the last line.

  INLINE Line(const Extent& extent) {
    member = ACROSS ? threadIdx.x / LINES : threadIdx.x % TEAM;
    slot = ACROSS ? threadIdx.x % LINES : threadIdx.x / TEAM;
    const u64 index = u64(blockIdx.x) * LINES + slot, band = index / u64(extent.inners);
    outer = band * extent.rounds, inner = index - band * extent.inners;
  }

  INLINE At at(unsigned start, int slot) const {
    return {start + member, slot, slot * TEAM < length - int(start + member)};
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
      if (ACROSS) {
        value = parts[0][slot];
        UNROLL for (int part = 1; part < PARTS; ++part) value = op(value, parts[part][slot]);
      } else {
        value = parts[member % PARTS][slot];
        UNROLL for (int offset = PARTS / 2; offset > 0; offset /= 2)
          value = op(value, __shfl_xor_sync(ALL_LANES, value, offset));
      }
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
      auto wide = widened(result);
      for (unsigned start = TEAM * BATCH; start < length; start += TEAM * BATCH)
        wide = op(wide, widened(in_batch(start, op, f)));
      result = wide;
    }
    return across_team(result, op);
  }
};

template <class T, bool DENSE> struct Streamed {
  T* data;
  i64 stride;
  INLINE T* address(At at) const {
    const i64 step = DENSE ? 1 : stride;
    return data + at.first * step + at.slot * TEAM * step;
  }
  INLINE Real operator[](At at) const { return at.real ? Real(*address(at)) : 0; }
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
      UNROLL for (int slot = 0; slot < BATCH; ++slot)
        held.values[slot] = of(line)[line.at(0, slot)];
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

// Takes that many lines, down from `place`. All their loads are issued before any is used.
template <int COUNT> INLINE void take(const Arguments& arguments, Line place) {
  place.length = place.outer < unsigned(arguments.extent.outers) ? arguments.extent.length : 0;
  LOADS
  if constexpr (COUNT > 1) {
    Line next = place;
    ++next.outer;
    take<COUNT - 1>(arguments, next);
  }
  REDUCTIONS
  const auto out = arguments.out.of(place);
  if (REDUCED) {
    const At at = place.at(0, 0);
    if (at.real && place.member == 0) *out.data = FORMULA;
  } else {
    for (unsigned start = 0; start < (HELD ? 1 : place.length); start += TEAM * BATCH) {
      Real values[BATCH];
      UNROLL for (int slot = 0; slot < BATCH; ++slot) {
        [[maybe_unused]] const At at = place.at(start, slot);
        values[slot] = FORMULA;
      }
      UNROLL for (int slot = 0; slot < BATCH; ++slot)
        if (const At at = place.at(start, slot); at.real) *out.address(at) = values[slot];
    }
  }
}

// Launch: a block of BLOCK threads for each LINES teams. Only SHORT lines take several rounds,
//         which come AHEAD at a time.
KERNEL void __launch_bounds__(BLOCK) run(const Arguments arguments) {
  const int rounds = SHORT ? arguments.extent.rounds : 1;
  Line place(arguments.extent);
#pragma unroll 1
  for (int round = 0; round < rounds; round += AHEAD, place.outer += AHEAD)
    take<AHEAD>(arguments, place);
}
