// Gathers the probabilities of each frame's labels, and of the blank in the last column. Starts
// the gradient as the weighted softmax for logits, and as zeros otherwise and in the padding.
//
// Launch:  blocks of 256, with a TEAM of threads, a warp or all, for each frame of each sequence.
// Limit:   bandwidth. Each thread keeps its first HELD scores in registers, and reads those once.
#include "ctc.cuh"

constexpr int THREADS = 256;

template <class Op> INLINE Real team_reduce(Real value, Op op) {
  return TEAM == 32 ? warp_reduce(value, op) : block_reduce<THREADS>(value, op);
}

KERNEL void __launch_bounds__(THREADS)
ctc_emit(BATCH, const Real* __restrict__ x, Wide* emissions, Real* __restrict__ grad) {
  const i64 row = i64(blockIdx.x) * (THREADS / TEAM) + threadIdx.x / TEAM;
  if (row >= padded_frames(table) * batch) return;
  const i64 t = row / batch, n = row - t * batch;
  const i64 start = t * frame_stride + sequence_start(table, n);
  const Sequence sequence(table, batch, n);
  const unsigned member = threadIdx.x % TEAM, width = classes, rest = member + HELD * TEAM;
  x += start;

  Real top = 0, total = 1;
  if (input == LOGITS && t < sequence.frames) {
    Real held[HELD];
    top = -INFINITE, total = 0;
#pragma unroll
    for (unsigned k = 0, c = member; k < HELD; ++k, c += TEAM)
      held[k] = c < width ? x[c] : Real(-INFINITE);
#pragma unroll
    for (int k = 0; k < HELD; ++k) top = fmax(top, held[k]);
    for (unsigned c = rest; c < width; c += TEAM) top = fmax(top, x[c]);
    top = team_reduce(top, Max());
    if (top == Real(-INFINITE)) top = 0;  // Every class is masked: no path, and no NaN.

    const auto relative = [&](Real score) { return power_of_2((score - top) * Real(LOG2_E)); };
#pragma unroll
    for (int k = 0; k < HELD; ++k) total += held[k] = relative(held[k]);
    for (unsigned c = rest; c < width; c += TEAM) total += relative(x[c]);
    total = team_reduce(total, Sum());
    if (total == 0) total = 1;

    if (grad) {
      const Real scale = Real(sequence.weight) / total;
#pragma unroll
      for (unsigned k = 0, c = member; k < HELD; ++k, c += TEAM)
        if (c < width) grad[start + c] = held[k] * scale;
      for (unsigned c = rest; c < width; c += TEAM) grad[start + c] = relative(x[c]) * scale;
    }
  } else if (grad) {
    for (unsigned c = member; c < width; c += TEAM) grad[start + c] = 0;
  }
  if (t >= sequence.frames || member > sequence.count) return;

  const Real log_total = log(total);
  for (i64 j = member; j <= sequence.count; j += TEAM) {
    const double score = log_score(x[j < sequence.count ? sequence.labels[j] : blank], input);
    emissions[sequence.cell(t) + j] = Wide::from_ln(score - top - log_total);
  }
}
