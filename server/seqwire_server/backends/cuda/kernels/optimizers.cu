// An optimiser's step over any number of tensors: gradient_norm, then update.
//
// Launch:  a block for each Piece. The host never learns the norm, and so never waits.
// Limit:   bandwidth.
// Skips:   `written` says for each slot whether it takes part.
// Oracle:  backends/cpu/optimizers.py.
#include "common.cuh"

constexpr int THREADS = 256;

// Part of a dense value, as a row of the table that optimizers.py builds. SGD has no `square`.
struct Piece {
  void *value, *gradient, *mean, *square;
  i64 size, is_double, slot;
};

template <class T> INLINE double sum_of_squares(const Piece& piece) {
  const T* gradient = static_cast<const T*>(piece.gradient);
  double sum = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < piece.size; i += THREADS) sum += double(gradient[i]) * gradient[i];
  return sum;
}

// The last block to finish adds up the others' sums in a fixed order, and counts the step.
KERNEL void __launch_bounds__(THREADS)
gradient_norm(const Piece* pieces, const i64* written, i64 slots, volatile double* sums,
              unsigned* finished, double* norm, i64* steps, i64* skipped) {
  __shared__ bool is_last;
  const Piece piece = pieces[blockIdx.x];
  double sum = 0;
  if (written[piece.slot])
    sum = piece.is_double ? sum_of_squares<double>(piece) : sum_of_squares<float>(piece);
  sum = block_reduce<THREADS>(sum, Sum());
  if (threadIdx.x == 0) {
    sums[blockIdx.x] = sum;
    __threadfence();
    is_last = atomicInc(finished, gridDim.x - 1) == gridDim.x - 1;  // Wraps to 0 for the next step.
    __threadfence();
  }
  __syncthreads();
  if (!is_last) return;
  sum = 0;
  for (unsigned block = threadIdx.x; block < gridDim.x; block += THREADS) sum += sums[block];
  sum = block_reduce<THREADS>(sum, Sum());
  if (threadIdx.x == 0) *norm = sqrt(sum), *steps += isfinite(sum);
  if (isfinite(sum))
    for (i64 slot = threadIdx.x; slot < slots; slot += THREADS) skipped[slot] += !written[slot];
}

struct Rule {
  bool skip;
  double clip, shrink, decay;  // gradient * clip + value * decay; value * shrink.
  double rate, beta1, beta2, spread_scale, eps;
};

template <class T, int N> struct alignas(N * sizeof(T)) Vector {
  T at[N];
};

template <class T, int N> INLINE void apply(const Piece& piece, const Rule& rule) {
  using V = Vector<T, N>;
  V *values = static_cast<V*>(piece.value), *gradients = static_cast<V*>(piece.gradient);
  V *means = static_cast<V*>(piece.mean), *squares = static_cast<V*>(piece.square);
  const T clip = rule.clip, decay = rule.decay, shrink = rule.shrink, rate = rule.rate;
  const T beta1 = rule.beta1, rest1 = 1 - rule.beta1, beta2 = rule.beta2, rest2 = 1 - rule.beta2;
  const T spread_scale = rule.spread_scale, eps = rule.eps;
  const bool skip = rule.skip, decays = rule.decay != 0, has_mean = squares || rule.beta1 != 0;
  for (int i = threadIdx.x; i < int(piece.size) / N; i += THREADS) {
    V value = values[i], gradient = gradients[i], mean = means[i];
    V square = squares ? squares[i] : V{};
    gradients[i] = V{};
    if (skip) continue;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      T g = gradient.at[k] * clip;
      if (decays) g += decay * value.at[k];
      if (squares) {
        mean.at[k] = beta1 * mean.at[k] + rest1 * g;
        square.at[k] = beta2 * square.at[k] + rest2 * g * g;
        g = mean.at[k] / (sqrt(square.at[k]) * spread_scale + eps);
      } else if (has_mean) {
        g = mean.at[k] = beta1 * mean.at[k] + g;
      }
      value.at[k] = value.at[k] * shrink - rate * g;
    }
    values[i] = value;
    if (has_mean) means[i] = mean;
    if (squares) squares[i] = square;
  }
}

// A group's part of the table. For SGD, beta1 is the momentum.
struct Settings {
  double lr, weight_decay, decoupled, max_norm, beta1, beta2, eps;
};

KERNEL void __launch_bounds__(THREADS, 4)
update(const Piece* pieces, const i64* written, const double* norm, const i64* steps,
       const i64* skipped, const Settings* settings) {
  __shared__ Rule shared_rule;
  const Piece piece = pieces[blockIdx.x];
  if (!written[piece.slot]) return;
  if (threadIdx.x == 0) {
    const auto [lr, weight_decay, decoupled, max_norm, beta1, beta2, eps] = *settings;
    // A client can write anything to the counts.
    const double count = fmax(double(*steps) - double(skipped[piece.slot]), 1.0);
    shared_rule = {!isfinite(*norm),
                   fmin(1.0, max_norm / (*norm + 1e-6)),
                   decoupled ? 1 - lr * weight_decay : 1,
                   decoupled ? 0 : weight_decay,
                   piece.square ? lr / (1 - pow(beta1, count)) : lr,
                   beta1, beta2, 1 / sqrt(1 - pow(beta2, count)), eps};
  }
  __syncthreads();
  const u64 places = u64(piece.value) | u64(piece.gradient) | u64(piece.mean) | u64(piece.square);
  if (piece.is_double) apply<double, 1>(piece, shared_rule);
  else if (places % 16 == 0 && piece.size % 4 == 0) apply<float, 4>(piece, shared_rule);
  else apply<float, 1>(piece, shared_rule);
}
