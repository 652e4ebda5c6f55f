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

template <class T> INLINE void apply(const Piece& piece, const Rule& rule) {
  constexpr int BATCH = 4;  // Elements that a thread loads before it needs the first.
  T *values = static_cast<T*>(piece.value), *gradients = static_cast<T*>(piece.gradient);
  T *means = static_cast<T*>(piece.mean), *squares = static_cast<T*>(piece.square);
  for (int first = threadIdx.x; first < piece.size; first += BATCH * THREADS) {
    T value[BATCH], gradient[BATCH], mean[BATCH], square[BATCH];
#pragma unroll
    for (int k = 0, i = first; k < BATCH; ++k, i += THREADS)
      if (i < piece.size)
        value[k] = values[i], gradient[k] = gradients[i], mean[k] = means[i],
        square[k] = squares ? squares[i] : 0;
#pragma unroll
    for (int k = 0, i = first; k < BATCH; ++k, i += THREADS) {
      if (i >= piece.size) continue;
      gradients[i] = 0;
      if (rule.skip) continue;
      T g = gradient[k] * T(rule.clip), direction;
      if (rule.decay != 0) g += T(rule.decay) * value[k];
      if (squares) {
        means[i] = mean[k] = T(rule.beta1) * mean[k] + T(1 - rule.beta1) * g;
        squares[i] = square[k] = T(rule.beta2) * square[k] + T(1 - rule.beta2) * g * g;
        direction = mean[k] / (sqrt(square[k]) * T(rule.spread_scale) + T(rule.eps));
      } else if (rule.beta1 != 0) {
        means[i] = direction = T(rule.beta1) * mean[k] + g;
      } else {
        direction = g;
      }
      values[i] = value[k] * T(rule.shrink) - T(rule.rate) * direction;
    }
  }
}

// A group's part of the table. For SGD, beta1 is the momentum.
struct Settings {
  double lr, weight_decay, decoupled, max_norm, beta1, beta2, eps;
};

KERNEL void __launch_bounds__(THREADS)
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
  const Rule rule = shared_rule;
  if (piece.is_double) apply<double>(piece, rule);
  else apply<float>(piece, rule);
}
