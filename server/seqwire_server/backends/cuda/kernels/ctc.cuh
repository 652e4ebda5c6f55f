// What the CTC kernels share. The loss is ctc_emit, ctc_scan, ctc_gradient and ctc_masked.
//
// A sequence of L labels has L + 1 columns. Column j holds the blank before label j and that
// label; the last holds only a blank. No sum uses atomics, so equal inputs give equal bytes.
//
// Needs:   labels and lengths already checked. A stray read would ruin the context for everyone.
// Oracle:  backends/cpu/ctc.py, alignment.py and search.py, which also explain the recursions.
#pragma once
#include "wide.cuh"

enum Input { LOGITS, LOG_PROBS, PROBS };

#define STRIP 1024  // The most columns that a block takes through time at once.
#define INFINITE __longlong_as_double(0x7ffLL << 52)
#define NOT_A_NUMBER __longlong_as_double(0xfffLL << 51)

// The first arguments of every kernel: the table that ctc/batch.py builds, and what x is.
#define BATCH const i64 *table, i64 batch, i64 classes, i64 frame_stride, i64 input, i64 blank

// The table opens with what the padding decides, since one graph serves many numbers of frames.
INLINE i64 padded_frames(const i64* table) { return table[0]; }
INLINE i64 sequence_start(const i64* table, i64 n) { return n * table[1]; }  // In x.

// One sequence's entries in that table.
struct Sequence {
  i64 frames, count, first_label, first_cell;
  const i64* labels;
  double weight;

  INLINE Sequence(const i64* table, i64 batch, i64 n) {
    const i64* own = table + 2 + n;
    frames = own[0], count = own[batch], first_label = own[2 * batch], first_cell = own[3 * batch];
    weight = __longlong_as_double(own[4 * batch]);
    labels = table + 2 + 5 * batch + first_label;
  }

  // Where frame t's columns begin, in `emissions` and in each half of `lattice`.
  INLINE i64 cell(i64 t) const { return first_cell + t * (count + 1); }
};

// The frames of one strip that fall in a launch's slice. Steps are counted through all of a
// sequence's strips, each of which starts at a multiple of 4.
struct StripSlice {
  int start, stop;
  bool is_empty, finishes;

  INLINE StripSlice(i64 strip, int frames, i64 begin, i64 end) {
    const i64 steps = frames / 4 * 4 + 4, from = begin - strip * steps, to = end - strip * steps;
    is_empty = from >= steps || to <= 0, finishes = to >= steps;
    start = max(from, 0LL), stop = min(to, i64(frames));
  }
};

// The probability of arriving in a column's two states, without this frame's own.
struct alignas(16) Column {
  Wide blank, label;
};

// Another place with the same label: the next one, or -1; and whether there is an earlier one.
struct Link {
  int next, is_repeat;
};

// What turns a frame's log-scores into log-probabilities. Added up, a huge `top` would swallow the
// rest. `top` is NaN if the frame holds one.
struct Normaliser {
  double top, log_total;
  INLINE double operator()(double score) const { return score - top - log_total; }
};

// Whether a sequence's probability is so far from 1 that exponents may have been rounded. The
// bound is MAX_ORDINARY_LOSS in backends/cpu/ctc_masked.py.
INLINE bool is_extreme(Wide total) {
  return total.mantissa > 0 && !total.is_zero() && fabs(total.exponent) > Real(4e6 * LOG2_E);
}

INLINE double log_score(Real value, i64 input) {
  return input == PROBS ? log(double(value)) : value;
}
