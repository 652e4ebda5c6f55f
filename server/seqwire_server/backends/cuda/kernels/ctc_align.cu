// Viterbi alignment: the recursion of ctc_scan with maxima in place of sums, and the way back.
//
// Launch:  a block for each sequence. A thread is a column; more columns follow in strips.
//          A second pass, which few sequences need, counts as that many strips more.
// Memory:  three bits for each column of each frame, so an hour of audio fits.
// Limit:   the dependent steps, with one barrier each.
#include "ctc.cuh"

constexpr int AHEAD = 4;  // Frames of scores in flight.
constexpr Real LOWEST_SCORE = -1e10;  // A lower mask would round ordinary scores away in a sum.

template <typename T> INLINE T limited(T score, bool limits) {
  return limits && score < LOWEST_SCORE && score > T(-INFINITE) ? LOWEST_SCORE : score;
}

// Which state at a frame the best way into the next frame's came from: a bit for each column.
struct Choices {
  unsigned blank_from_label;  // The previous column's label, and not itself.
  unsigned label_from_blank;  // Its own column's blank,
  unsigned label_from_label;  // or the previous column's label, and not itself.
};

// The 32 columns that end with column j, which is bit 31.
INLINE Choices window(const Choices* frame, i64 j) {
  const Choices high = frame[j / 32], low = frame[max(j / 32 - 1, 0LL)];
  const auto cut = [&](unsigned a, unsigned b) {
    return unsigned((u64(a) << 32 | b) >> (j % 32 + 1));
  };
  return {cut(high.blank_from_label, low.blank_from_label),
          cut(high.label_from_blank, low.label_from_blank),
          cut(high.label_from_label, low.label_from_label)};
}

struct Progress {
  double best;
  bool is_masked, poisoned[2];  // In each pass.
};

// Between two slices, a sequence has one of these for each thread, and then its progress.
union Saved {
  struct {
    double in_blank, in_label;
  } column;
  Progress progress;
};
static_assert(sizeof(Saved) == 16, "as in cuda/ctc/paths.py");

// `normalisers` is null unless x holds logits. The table's cells count Choices.
KERNEL void __launch_bounds__(STRIP)
    ctc_align(BATCH, const Real* __restrict__ x, const Normaliser* __restrict__ normalisers,
              Choices* choices, double* edges, int* path, double* frame_scores, double* scores,
              i64 begin, i64 end, Saved* saved) {
  __shared__ double leaving[2][STRIP + 1];
  __shared__ Progress progress;
  const i64 n = blockIdx.x;
  const Sequence sequence(table, batch, n);
  const i64 frames = padded_frames(table);
  const i64 count = sequence.count, words = count / 32 + 1;
  const int steps = sequence.frames, lane = threadIdx.x % 32;
  x += sequence_start(table, n), choices += sequence.first_cell;
  path += n * frames, frame_scores += n * frames, saved += n * (blockDim.x + 1);
  const auto normaliser = [&](i64 t) {
    return normalisers ? normalisers[t * batch + n] : Normaliser{};
  };
  if (begin == 0)
    for (i64 t = threadIdx.x; t < frames; t += blockDim.x) path[t] = -1, frame_scores[t] = 0;
  if (threadIdx.x == 0) progress = begin ? saved[blockDim.x].progress : Progress{};
  __syncthreads();

  const auto find_choices = [&](bool limits) __attribute__((always_inline)) {
    if (threadIdx.x == 0) leaving[0][0] = leaving[1][0] = -INFINITE;
    for (i64 first = 0; first <= count; first += STRIP) {
      const StripSlice slice(first / STRIP + limits * (count / STRIP + 1), steps, begin, end);
      if (slice.is_empty) continue;
      const i64 j = first + threadIdx.x, own = j < count ? sequence.labels[j] : blank;
      const bool may_skip = j > 0 && j < count && own != sequence.labels[j - 1];
      const auto edge = [&](i64 strip) { return edges + (n * 2 + strip % 2) * frames; };
      const double* edge_in = threadIdx.x == 0 && first > 0 ? edge(first / STRIP + 1) : nullptr;
      double* edge_out = threadIdx.x == STRIP - 1 && j < count ? edge(first / STRIP) : nullptr;
      Choices* out = choices + slice.start * words + j / 32;

      Real next[AHEAD][2];
      double next_top[AHEAD];  // The rest of the normaliser is the same for every path.
      // Pointers that move on take fewer instructions than a product for each frame.
      const Real* frame = x + slice.start * frame_stride;
      const Real *blank_at = frame + blank, *own_at = frame + own;
      i64 top_at = slice.start * batch + n;
      const auto request = [&](int k, int left) {
        if (left <= 0) return;
        next[k][0] = *blank_at, next[k][1] = *own_at;
        next_top[k] = normalisers ? normalisers[top_at].top : 0;
        blank_at += frame_stride, own_at += frame_stride, top_at += batch;
      };
#pragma unroll
      for (int k = 0; k < AHEAD; ++k) request(k, steps - slice.start - k);

      double in_blank = j == 0 ? 0 : -INFINITE, in_label = in_blank;
      auto& column = saved[threadIdx.x].column;
      if (slice.start > 0) in_blank = column.in_blank, in_label = column.in_label;
      bool saw_nan = false;
      for (int step = slice.start; step < slice.stop; step += AHEAD) {
#pragma unroll
        for (int k = 0; k < AHEAD; ++k, out += words) {
          if (k >= steps - step) break;
          const double top = limited(next_top[k], limits);
          in_blank += log_score(limited(next[k][0], limits), input) - top;
          in_label += log_score(limited(next[k][1], limits), input) - top;
          leaving[k % 2][threadIdx.x + 1] = in_label;
          saw_nan |= isnan(in_blank + in_label);
          request(k, steps - step - k - AHEAD);
          if (edge_out) edge_out[step + k] = in_label;
          if (edge_in) leaving[k % 2][0] = edge_in[step + k];
          __syncthreads();
          const double previous = leaving[k % 2][threadIdx.x];
          const bool moves = previous > in_blank, skips = may_skip && moves;
          const double entering = skips ? previous : in_blank;
          const bool enters = entering > in_label;
          if (moves) in_blank = previous;
          if (enters) in_label = entering;
          const Choices made = {__ballot_sync(ALL_LANES, moves),
                                __ballot_sync(ALL_LANES, enters && !skips),
                                __ballot_sync(ALL_LANES, enters && skips)};
          if (lane == 0 && j <= count) *out = made;
        }
      }
      if (!slice.finishes) {
        column = {in_blank, in_label};
      } else if (j == count) {
        progress.best = in_blank;
        if (!limits)
          progress.is_masked =
              in_blank < LOWEST_SCORE / 2 && (sizeof(Real) == 8 || in_blank > -INFINITE);
      }
      if (saw_nan) progress.poisoned[limits] = true;
      __syncthreads();
    }
  };
  // Limiting every score costs a sixth of the time, so it waits until a path must take a mask.
  find_choices(false);
  if (progress.is_masked) find_choices(true);
  if (end != LAST) {
    if (threadIdx.x == 0) saved[blockDim.x].progress = progress;
    return;
  }

  const double best = progress.best;
  const bool poisoned = progress.poisoned[progress.is_masked];
  if (threadIdx.x == 0) scores[n] = poisoned ? NOT_A_NUMBER : best;
  if (threadIdx.x >= 32 || poisoned || best == -INFINITE) return;
  // A path moves one column a frame at most, so a lane for each of 32 frames can read all that
  // the warp may need before any of it is known.
  i64 j = count;
  bool at_label = false;
  double score = 0;
  for (i64 last = steps - 1; last >= 0; last -= 32) {
    const i64 t = last - lane;
    const Choices mine = t >= 0 ? window(choices + t * words, j) : Choices{};
    int back = 0, own_back = 0;
    bool own_at_label = false;
#pragma unroll
    for (int k = 0; k < 32; ++k) {
      const auto chosen = [&](unsigned bits) {
        return __shfl_sync(ALL_LANES, bits, k) >> (31 - back) & 1;
      };
      const bool a = chosen(mine.blank_from_label), b = chosen(mine.label_from_blank);
      const bool c = chosen(mine.label_from_label);
      back += at_label ? c : a, at_label = at_label ? !b : a;
      if (k == lane) own_back = back, own_at_label = at_label;
    }
    if (t >= 0) {
      path[t] = own_at_label ? sequence.labels[j - own_back] : blank;
      score += frame_scores[t] = normaliser(t)(log_score(x[t * frame_stride + path[t]], input));
    }
    j -= back;
  }
  score = warp_reduce(score, Sum());
  if (lane == 0) scores[n] = score;
}
