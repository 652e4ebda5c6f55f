// Attention between its matrix products: masks, the softmax and dropout, for some rows of scores.
//
// Launch:  a block of 256 threads for each eight rows. A warp takes a row.
// Needs:   rows of `pitch` elements, of which those after `keys` are written as zeros. An output
//          may be the input of its type. `mask` and `key` may be null.
// Limit:   bandwidth. A row is read again from the cache.
// Oracle:  operations/attention.py.
#include "noise.cuh"

struct Shape {
  i64 first_row, rows, heads, queries, keys, pitch, is_causal, mask_strides[4];
};

INLINE Real added(bool attends) { return attends ? Real(0) : Real(-INFINITY); }
template <class T> INLINE Real added(T value) { return Real(value); }

struct Row {
  const Shape& shape;
  const Real* scores;
  const Mask* mask;
  const u64* key;
  Real p, scale;
  i64 local = i64(blockIdx.x) * 8 + threadIdx.x / 32, number = shape.first_row + local;
  i64 start = local * shape.pitch, query = number % shape.queries, head = number / shape.queries;
  i64 mask_start = head / shape.heads * shape.mask_strides[0] +
                   head % shape.heads * shape.mask_strides[1] + query * shape.mask_strides[2];
  u64 row_key = key ? *key + u64(number) * shape.keys * RANDOM_STRIDE : 0;

  INLINE Real score(int column) const {
    Real value = scores[start + column];
    if (mask) value += added(mask[mask_start + column * shape.mask_strides[3]]);
    return shape.is_causal && column > query ? value + added(false) : value;
  }
  INLINE Real power(int column, Real shift) const {
    return exp(score(column) - (shift == added(false) ? 0 : shift));
  }
  INLINE Real kept(int column) const {
    return !key ? 1 : Uniform::of(random_bits(row_key, column), Real()) >= p ? scale : 0;
  }
};

#define EACH_COLUMN(end) \
  _Pragma("unroll 4") for (int column = threadIdx.x % 32; column < int(end); column += 32)

// A row with no key has a sum of 0, and weights of 0.
INLINE Real whole_sum(Real part) {
  const Real sum = warp_reduce(part, Sum());
  return sum == 0 ? 1 : sum;
}

KERNEL void __launch_bounds__(256)
    forward(const Shape shape, const Real* scores, const Mask* mask, const u64* key, double p,
            double scale, Real* log_sum_exp, Store* weights) {
  const Row row{shape, scores, mask, key, Real(p), Real(scale)};
  if (row.local >= shape.rows) return;
  Real largest = added(false), sum = 0;
  EACH_COLUMN(shape.keys) largest = larger(largest, row.score(column));
  largest = warp_reduce(largest, Largest());
  EACH_COLUMN(shape.keys) sum += row.power(column, largest);
  sum = whole_sum(sum);
  if (threadIdx.x % 32 == 0) log_sum_exp[row.number] = largest + log(sum);
  const Real share = 1 / sum;
  EACH_COLUMN(shape.pitch) weights[row.start + column] =
      column < shape.keys ? row.power(column, largest) * share * row.kept(column) : 0;
}

// From the gradient for the weights, `slopes`, to the weights and the gradient for the scores.
KERNEL void __launch_bounds__(256)
    backward(const Shape shape, const Real* scores, const Mask* mask, const u64* key, double p,
             double scale, const Real* log_sum_exp, Store* weights, const Real* slopes,
             Store* dscores) {
  const Row row{shape, scores, mask, key, Real(p), Real(scale)};
  if (row.local >= shape.rows) return;
  const Real shift = log_sum_exp[row.number];
  Real sum = 0, dot = 0;
  EACH_COLUMN(shape.keys) {
    const Real power = row.power(column, shift);
    sum += power, dot += power * row.kept(column) * slopes[row.start + column];
  }
  const Real share = 1 / whole_sum(sum);
  dot = warp_reduce(dot, Sum()) * share;
  EACH_COLUMN(shape.pitch) {
    const bool real = column < shape.keys;
    const Real weight = real ? row.power(column, shift) * share : 0;
    const Real used = weight * row.kept(column);
    dscores[row.start + column] = real ? used * slopes[row.start + column] - weight * dot : 0;
    weights[row.start + column] = used;
  }
}
