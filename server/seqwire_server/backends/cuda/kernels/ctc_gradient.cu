// Subtracts from the gradient each class's share of the paths through a frame. The shares are
// divided by their own sum, not by the total, which cancels the rounding of both recursions.
//
// Launch:  a warp for each frame of each sequence, in blocks of 256. The first place with a
//          label sums all that have it.
#include "ctc.cuh"

KERNEL void __launch_bounds__(256)
    ctc_gradient(BATCH, i64 cells, const Wide* __restrict__ emissions,
                 const Column* __restrict__ lattice, const Link* __restrict__ links,
                 const Wide* totals, Real* __restrict__ grad) {
  const i64 row = i64(blockIdx.x) * 8 + threadIdx.x / 32;
  if (row >= padded_frames(table) * batch) return;
  const i64 t = row / batch, n = row % batch, lane = threadIdx.x % 32;
  const Sequence sequence(table, batch, n);
  if (t >= sequence.frames || is_extreme(totals[n])) return;
  grad += t * frame_stride + sequence_start(table, n);
  if (totals[n].is_zero()) {
    for (i64 k = lane; k < classes; k += 32) grad[k] = 0;
    return;
  }

  const i64 count = sequence.count;
  const Wide* emitted = emissions + sequence.cell(t);
  const Column *before = lattice + sequence.cell(t), *after = before + cells;
  const auto blank_paths = [&](i64 j) { return before[j].blank * after[count - j].blank; };
  const auto label_paths = [&](i64 j) { return before[j].label * after[count - 1 - j].label; };

  Wide blanks = Wide::zero(), all = Wide::zero();
  for (i64 j = lane; j <= count; j += 32) {
    blanks = blanks + blank_paths(j);
    if (j < count) all = all + label_paths(j) * emitted[j];
  }
  all = all + blanks * emitted[count];
  const Real top = warp_reduce(all.exponent, Max());
  const Real scale = Real(sequence.weight) / warp_reduce(all.over(top), Sum());

  // For probabilities the derivative lacks the frame's own factor, which may be 0.
  const auto share = [&](Wide paths, i64 j) {
    if (input != PROBS) paths = paths * emitted[j];
    return paths.mantissa == 0 ? 0 : paths.over(top);
  };
  const Real blank_share = warp_reduce(share(blanks, count), Sum());
  if (lane == 0) grad[blank] -= blank_share * scale;
  links += sequence.first_label;
  for (i64 j = lane; j < count; j += 32) {
    if (links[j].is_repeat) continue;
    Real sum = 0;
    for (int k = j; k >= 0; k = links[k].next) sum += share(label_paths(k), k);
    grad[sequence.labels[j]] -= sum * scale;
  }
}
