// Computes again each sequence whose total `is_extreme`, as when a mask of -1e9 falls on a label.
// Logarithms have a coarse and a fine part, both float64.
//
// Launch:  a block of 256 for each sequence, last of all. It returns at once for an ordinary one.
// Memory:  `rows` has two Logs for each state. The sequence's `emissions` are overwritten with each
//          frame's offset, and the whole `lattice` is taken for two Logs a cell.
// Limit:   the dependent steps, in float64 and through global memory.
// Oracle:  backends/cpu/ctc_masked.py, which explains the two parts.
#include "ctc.cuh"

constexpr int THREADS = 256;
constexpr double HUGE_SCORE = 0x1p20, VAST_SCORE = 0x1p56, UNIT = 0x1p32;

struct alignas(16) Log {
  double coarse, fine;

  static INLINE Log zero() { return {-INFINITE, 0}; }
  static INLINE Log one() { return {0, 0}; }
  static INLINE Log split(double score) {
    const double size = fabs(score);
    const double coarse =
        size < HUGE_SCORE ? 0 : __longlong_as_double(__double_as_longlong(score) >> 29 << 29);
    return {coarse / UNIT, size < VAST_SCORE ? score - coarse : 0};
  }

  // The logarithm of this over that.
  INLINE double over(Log other) const {
    return coarse == -INFINITE ? -INFINITE : (coarse - other.coarse) * UNIT + (fine - other.fine);
  }
};

INLINE Log operator*(Log a, Log b) { return {a.coarse + b.coarse, a.fine + b.fine}; }
INLINE Log operator+(Log a, Log b) {
  const double ratio = a.over(b);
  const Log larger = ratio >= 0 ? a : b;
  return {larger.coarse, larger.fine + log1p(exp(-fabs(ratio)))};
}

KERNEL void __launch_bounds__(THREADS)
ctc_masked(BATCH, i64 zero_infinity, const Real* __restrict__ x, const Wide* totals,
           const Link* links, Wide* emissions, Log* lattice, Log* rows, Real* losses, Real* grad) {
  const i64 n = blockIdx.x;
  if (!is_extreme(totals[n])) return;
  const Sequence sequence(table, batch, n);
  const i64 steps = sequence.frames, count = sequence.count, states = 2 * count + 1;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  x += sequence_start(table, n), rows += 4 * (sequence.first_label + n);

  // A frame's offset is its largest logit if that is huge, as where every class is masked.
  const auto offset = [&](i64 t) -> double& {
    return *reinterpret_cast<double*>(emissions + sequence.cell(t));
  };
  double normalisers = 0;
  for (i64 t = warp; t < steps; t += THREADS / 32) {
    double own = 0;
    if (input == LOGITS) {
      const Real* frame = x + t * frame_stride;
      double top = -INFINITE, total = 0;
      for (i64 c = lane; c < classes; c += 32) top = fmax(top, double(frame[c]));
      top = warp_reduce(top, Max());
      for (i64 c = lane; c < classes; c += 32) total += exp(frame[c] - top);
      total = warp_reduce(total, Sum());
      own = fabs(top) < HUGE_SCORE ? 0 : top;
      if (lane == 0) normalisers += top - own + log(total);
    }
    if (lane == 0) offset(t) = own;
  }
  normalisers = block_reduce<THREADS>(normalisers, Sum());

  const auto class_of = [&](i64 s) { return s % 2 ? sequence.labels[s / 2] : blank; };
  const auto emission = [&](i64 t, i64 s) {
    return Log::split(log_score(x[t * frame_stride + class_of(s)], input) - offset(t));
  };
  const auto paths = [&](i64 t) { return lattice + 2 * sequence.cell(t); };

  // Leaves in the lattice the paths that arrive in each state. Mirrored, multiplies them by those
  // that leave it. Returns the sum of all paths.
  const auto recurse = [&](bool mirrored) {
    const auto state = [&](i64 k) { return mirrored ? states - 1 - k : k; };
    for (i64 step = 0; step < steps; ++step) {
      const i64 t = mirrored ? steps - 1 - step : step;
      const Log* last = rows + (step + 1) % 2 * states;
      for (i64 k = threadIdx.x; k < states; k += THREADS) {
        const i64 s = state(k);
        Log arriving = step > 0 ? last[k] : k < 2 ? Log::one() : Log::zero();
        if (step > 0 && k > 0) arriving = arriving + last[k - 1];
        if (step > 0 && k > 1 && class_of(s) != class_of(state(k - 2)))
          arriving = arriving + last[k - 2];
        if (grad) paths(t)[s] = mirrored ? paths(t)[s] * arriving : arriving;
        rows[step % 2 * states + k] = arriving * emission(t, s);
      }
      __syncthreads();
    }
    const Log* last = rows + (steps - 1) % 2 * states;
    const Log total = last[states - 1] + (count ? last[states - 2] : Log::zero());
    __syncthreads();
    return total;
  };

  // The first pass has the better loss, unless it met a score that it had to clamp.
  double loss = normalisers - recurse(false).over(Log::one());
  if (sizeof(Real) == 8 && fabs(totals[n].exponent) < MAX_EXPONENT / 2) loss = -totals[n].ln();
  const bool overflows = Real(loss) == Real(INFINITE);
  if (threadIdx.x == 0)
    losses[n] = (!overflows ? loss : zero_infinity ? 0 : INFINITE) * sequence.weight;
  if (!grad) return;
  recurse(true);

  // As ctc_gradient, which has left this sequence's gradient as ctc_emit began it.
  links += sequence.first_label;
  for (i64 t = warp; t < steps; t += THREADS / 32) {
    Real* out = grad + t * frame_stride + sequence_start(table, n);
    if (overflows) {
      for (i64 c = lane; c < classes; c += 32) out[c] = 0;
      continue;
    }
    Log total = Log::zero();
    for (i64 s = lane; s < states; s += 32) total = total + paths(t)[s] * emission(t, s);
    for (int distance = 16; distance > 0; distance /= 2)
      total = total + Log{__shfl_xor_sync(ALL_LANES, total.coarse, distance),
                          __shfl_xor_sync(ALL_LANES, total.fine, distance)};
    const auto share = [&](i64 s) {
      return exp((input == PROBS ? paths(t)[s] : paths(t)[s] * emission(t, s)).over(total));
    };
    double blanks = 0;
    for (i64 j = lane; j <= count; j += 32) blanks += share(2 * j);
    blanks = warp_reduce(blanks, Sum());
    if (lane == 0) out[blank] -= blanks * sequence.weight;
    for (i64 j = lane; j < count; j += 32) {
      if (links[j].is_repeat) continue;
      double sum = 0;
      for (int k = j; k >= 0; k = links[k].next) sum += share(2 * i64(k) + 1);
      out[sequence.labels[j]] -= sum * sequence.weight;
    }
  }
}
