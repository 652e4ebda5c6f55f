// Runs the recursion, and writes the weighted losses.
//
// Launch:  blocks (sequence, role). Role 0 goes forward in time. For a gradient, role 1 does the
//          same with time and labels mirrored, and role 2 links repeated labels. A thread is a
//          column. With LONG, more columns may follow, each strip fed through `edges` by the last,
//          and a launch may take a slice, after which `saved` [batch, 2, threads] has its columns.
// Limit:   the dependent steps, with one barrier each.
#include "ctc.cuh"

// Frames of emissions in flight. A mantissa grows sixfold a frame at most, so it is also enough
// to normalise once in so many.
constexpr int AHEAD = 16 / sizeof(Real);

INLINE void link_repeats(const Sequence& sequence, Link* links) {
  const i64* labels = sequence.labels;
  for (int j = threadIdx.x; j < sequence.count; j += blockDim.x) {
    const int label = labels[j], count = sequence.count;
    int later = j + 1, earlier = j - 1;
    while (later < count && int(labels[later]) != label) ++later;
    while (earlier >= 0 && int(labels[earlier]) != label) --earlier;
    links[sequence.first_label + j] = {later < count ? later : -1, earlier >= 0};
  }
}

KERNEL void __launch_bounds__(STRIP)
ctc_scan(BATCH, i64 cells, i64 zero_infinity, const Wide* __restrict__ emissions,
         Column* __restrict__ lattice, Wide* edges, Link* links, Wide* totals, Real* losses,
         i64 begin, i64 end, Column* saved) {
  __shared__ Wide leaving[2][STRIP + 1];  // Each column's label, with its emission, one place on.
  const i64 n = blockIdx.x;
  const Sequence sequence(table, batch, n);
  if (blockIdx.y == 2) return begin ? void() : link_repeats(sequence, links);
  const bool mirrored = blockIdx.y == 1;
  const i64 count = sequence.count, stride = mirrored ? -(count + 1) : count + 1;
  const int steps = sequence.frames;
  saved += (2 * n + mirrored) * blockDim.x + threadIdx.x;
  if (threadIdx.x == 0) leaving[0][0] = leaving[1][0] = Wide::zero();

  for (i64 first = 0; first <= (LONG ? count : 0); first += STRIP) {
    const StripSlice slice(first / STRIP, steps, begin, end);
    if (LONG && slice.is_empty) continue;
    const int start = LONG ? slice.start : 0, stop = LONG ? slice.stop : steps;
    const i64 first_cell = sequence.cell(mirrored ? sequence.frames - 1 - start : start);
    const i64 j = first + threadIdx.x;
    const i64 own = j >= count ? count : mirrored ? count - 1 - j : j;
    const bool may_skip =
        j > 0 && j < count && sequence.labels[own] != sequence.labels[mirrored ? own + 1 : own - 1];
    const bool reads_edge = LONG && threadIdx.x == 0 && first > 0;
    const bool writes_edge = LONG && threadIdx.x == STRIP - 1 && j < count;
    const auto edge = [&](i64 strip) {
      return edges + (n * 4 + mirrored * 2 + strip % 2) * padded_frames(table);
    };
    const bool stores = lattice && j <= count;
    Column* out = lattice + mirrored * cells + first_cell + j;

    Column next[AHEAD];
    const Wide *blanks = emissions + first_cell + count, *labels = emissions + first_cell + own;
    const auto request = [&](int step) {
#pragma unroll
      for (int k = 0; k < AHEAD; ++k, blanks += stride, labels += stride)
        if (k < steps - step) next[k] = {*blanks, *labels};
    };
    request(start);

    Column here = j == 0 ? Column{Wide::one(), Wide::one()} : Column{Wide::zero(), Wide::zero()};
    if (start > 0) here = *saved;
    for (int step = start; step < stop; step += AHEAD) {
      Column emitted[AHEAD];
#pragma unroll
      for (int k = 0; k < AHEAD; ++k) emitted[k] = next[k];
      request(step + AHEAD);
#pragma unroll
      for (int k = 0; k < AHEAD; ++k, out += stride) {
        if (k >= steps - step) break;
        const Wide blank = here.blank * emitted[k].blank, label = here.label * emitted[k].label;
        leaving[k % 2][threadIdx.x + 1] = label;
        if (stores) *out = here;
        if (writes_edge) edge(first / STRIP)[step + k] = label;
        if (reads_edge) leaving[k % 2][0] = edge(first / STRIP + 1)[step + k];
        __syncthreads();
        here.blank = blank + leaving[k % 2][threadIdx.x];
        here.label = label + (may_skip ? here.blank : blank);
      }
      here = {normalised(here.blank), normalised(here.label)};
    }

    if (LONG && !slice.finishes) {
      *saved = here;
    } else if (j == count && !mirrored) {
      double loss = 0 - here.blank.ln();
      if (input == LOGITS && loss < 0) loss = 0;
      if (here.blank.is_zero()) loss = zero_infinity ? 0 : INFINITE;
      totals[n] = here.blank, losses[n] = loss * sequence.weight;
    }
    __syncthreads();
  }
}
