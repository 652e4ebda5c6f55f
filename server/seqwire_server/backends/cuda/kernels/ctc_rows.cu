// Prepares each frame for ctc_align and ctc_search: `normalisers` [frames, batch], and in `best`
// [frames, batch, wanted] the most probable classes other than the blank, in order.
//
// Launch:  a warp for each frame of each sequence, in blocks of 256.
#include "ctc.cuh"

KERNEL void ctc_rows(BATCH, const Real* __restrict__ x, Normaliser* normalisers, i64 wanted,
                     int* best) {
  const i64 row = i64(blockIdx.x) * 8 + threadIdx.x / 32, t = row / batch, n = row % batch;
  if (t >= Sequence(table, batch, n).frames) return;
  const unsigned lane = threadIdx.x % 32, width = classes;
  x += t * frame_stride + sequence_start(table, n);

  Real top = -INFINITE;
  for (unsigned c = lane; c < width; c += 32) top = fmax(top, x[c]);
  top = warp_reduce(top, Max());
  if (top == Real(-INFINITE)) top = 0;
  double total = 0;
  for (unsigned c = lane; c < width; c += 32)
    total += input == PROBS && x[c] < 0 ? NOT_A_NUMBER : exp(double(x[c]) - top);
  total = warp_reduce(total, Sum());
  Normaliser normaliser = {isnan(total) ? total : 0, 0};
  if (input == LOGITS && total > 0) normaliser = {top, log(total)};
  if (lane == 0) normalisers[row] = normaliser;

  // Each round finds the best of the classes that come after the last round's.
  Real last_score = INFINITE;
  int last = -1;
  for (int round = 0; round < wanted; ++round) {
    Real score = -INFINITE;
    int found = 0x7fffffff;
    const auto consider = [&](Real value, int index) {
      if (value > score || (value == score && index < found)) score = value, found = index;
    };
    for (unsigned c = lane; c < width; c += 32)
      if (c != blank && (x[c] < last_score || (x[c] == last_score && int(c) > last)))
        consider(x[c], c);
    for (int offset = 16; offset > 0; offset /= 2)
      consider(__shfl_xor_sync(ALL_LANES, score, offset),
               __shfl_xor_sync(ALL_LANES, found, offset));
    last_score = score, last = found;
    if (lane == 0) best[row * wanted + round] = found;
  }
}
