// Attention in one pass over the keys, with its scores in registers. From sm_80.
//
// Launch:  a block of 128 threads for each 64 queries of each head; in `key_gradients`, for each
//          64 keys of each of their heads. That kernel follows `query_gradients`.
// Needs:   operands whose last axis has no gaps. `mask` and `key` may be null.
// Limit:   the instructions around the products: exponentials, masks and dropout's draws.
// Oracle:  operations/attention.py.
#include "attention_tiles.cuh"
#include "noise.cuh"

struct Strides {
  i64 batch, head, row;
};
struct Shape {
  i64 heads, key_heads, queries, keys, features, width, is_causal;
  Strides mask;
  i64 mask_column;
  Strides q, k, v, y, dq, dk, dv;  // In a backward pass, y's are those of its gradient.
};

#define COMMON_ARGUMENTS                                                                       \
  const Shape shape, const Store *q, const Store *k, const Store *v, const Mask *mask,         \
      const u64 *key, double scale, double p, double kept_scale
#define HEAD(number) Head(shape, number, mask, key, scale, p, kept_scale)

#define NONE __uint_as_float(0xff800000)  // Minus infinity.
INLINE float added(bool attends) { return attends ? 0 : NONE; }
template <class T> INLINE float added(T value) { return float(value); }
INLINE float exponential(float x) { return sizeof(Store) == 2 ? __expf(x) : expf(x); }
INLINE float shift_for(float largest) { return largest == NONE ? 0 : largest; }

// One head of the queries. With BY_KEY, a tile's rows are keys and its columns queries.
struct Head {
  const Shape& shape;
  i64 batch, own, of_keys, first_row;
  const Mask* mask;
  bool drops;
  u64 key;
  float scale, p, kept_scale;

  INLINE Head(const Shape& shape, unsigned number, const Mask* all, const u64* key, float scale,
              float p, float kept_scale)
      : shape(shape), batch(number / unsigned(shape.heads)), own(number % unsigned(shape.heads)),
        of_keys(unsigned(own) / (unsigned(shape.heads) / unsigned(shape.key_heads))),
        first_row(number * shape.queries),
        mask(all ? all + batch * shape.mask.batch + own * shape.mask.head : all), drops(key),
        key(key ? *key + first_row * shape.keys * RANDOM_STRIDE : 0), scale(scale), p(p),
        kept_scale(kept_scale) {}

  template <class T> INLINE Matrix<T> by_query(T* data, const Strides& by, i64 width) const {
    return {data + batch * by.batch + own * by.head, by.row, int(shape.queries), int(width)};
  }
  template <class T> INLINE Matrix<T> by_key(T* data, const Strides& by, i64 width) const {
    return {data + batch * by.batch + of_keys * by.head, by.row, int(shape.keys), int(width)};
  }
  // No later key matters to the block of queries from `top`.
  INLINE int end_of_keys(int top) const {
    return shape.is_causal ? min(top + ROWS, int(shape.keys)) : shape.keys;
  }

  template <bool BY_KEY> INLINE void score(Sums<COLUMNS>& scores, int top, int left) const {
    const int rows = BY_KEY ? shape.keys : shape.queries;
    const int columns = BY_KEY ? shape.queries : shape.keys;
    EACH_SUM(COLUMNS) scores[j][n] *= scale;
    if (mask) {
      const i64 down = BY_KEY ? shape.mask_column : shape.mask.row;
      const i64 across = BY_KEY ? shape.mask.row : shape.mask_column;
      EACH_SUM(COLUMNS) {
        const Mask* row = mask + min(top + row_of(n), rows - 1) * down;
        scores[j][n] += added(row[min(left + column_of(j, n), columns - 1) * across]);
      }
    }
    if (shape.is_causal || left + COLUMNS > columns) EACH_SUM(COLUMNS) {
      const int row = top + row_of(n), column = left + column_of(j, n);
      if (column >= columns || (shape.is_causal && (BY_KEY ? row > column : column > row)))
        scores[j][n] = NONE;
    }
  }

  // Bit 4 j + n says whether dropout keeps that score.
  template <bool BY_KEY> INLINE unsigned draw(int top, int left) const {
    if (!drops) return ~0u;
    const u64 down = RANDOM_STRIDE * (BY_KEY ? 1 : shape.keys);
    const u64 across = RANDOM_STRIDE * (BY_KEY ? shape.keys : 1);
    u64 start = key + (top + row_of(0)) * down + (left + column_of(0, 0)) * across;
    unsigned kept = 0;
#pragma unroll 2
    for (int j = 0; j < COLUMNS / 8; ++j, start += 8 * across)
      UNROLL for (int n = 0; n < 4; ++n) {
        const u64 bits = scramble(start + n / 2 * 8 * down + n % 2 * across);
        kept |= unsigned(Uniform::of(bits, float()) >= p) << (4 * j + n);
      }
    return kept;
  }
  INLINE float factor(unsigned kept, int j, int n) const {
    return kept >> (4 * j + n) & 1 ? kept_scale : 0;
  }
};

// A block's number among the heads, and its first row.
struct Block {
  unsigned number;
  int top;
  INLINE Block(i64 rows) {
    const unsigned count = (rows + ROWS - 1) / ROWS;
    number = blockIdx.x / count, top = blockIdx.x % count * ROWS;
  }
};

// A row with no key has a sum of 0, and weights of 0.
INLINE float whole_sum(float part) {
  const float sum = along_row(part, Sum());
  return sum == 0 ? 1 : sum;
}

#if !BACKWARD
KERNEL void __launch_bounds__(THREADS, STEPS <= 4 ? 4 : 3)
    forward(COMMON_ARGUMENTS, float* log_sum_exp, Store* y) {
  __shared__ Tile keys;
  __shared__ Tile values;
  const auto [number, top] = Block(shape.queries);
  const Head head = HEAD(number);
  const Held queries(head.by_query(q, shape.q, shape.features), top);
  Sums<WIDTH> sums = {};
  float largest[2] = {NONE, NONE}, totals[2] = {};
  for (int left = 0; left < head.end_of_keys(top); left += COLUMNS) {
    __syncthreads();
    keys.load(head.by_key(k, shape.k, shape.features), left);
    values.load(head.by_key(v, shape.v, shape.width), left);
    __syncthreads();
    Sums<COLUMNS> weights;
    multiply(weights, queries, keys);
    head.score<false>(weights, top, left);
    float now[2] = {largest[0], largest[1]}, shrink[2];
    EACH_SUM(COLUMNS) now[n / 2] = larger(now[n / 2], weights[j][n]);
    UNROLL for (int r = 0; r < 2; ++r) {
      now[r] = along_row(now[r], Largest());
      totals[r] *= shrink[r] = exponential(largest[r] - shift_for(now[r]));
      largest[r] = now[r];
    }
    EACH_SUM(WIDTH) sums[j][n] *= shrink[n / 2];
    EACH_SUM(COLUMNS)
      totals[n / 2] += weights[j][n] = exponential(weights[j][n] - shift_for(now[n / 2]));
    if (head.drops) {
      const unsigned kept = head.draw<false>(top, left);
      EACH_SUM(COLUMNS) weights[j][n] *= head.factor(kept, j, n);
    }
    accumulate(sums, weights, values);
  }
  UNROLL for (int r = 0; r < 2; ++r) {
    const float total = whole_sum(totals[r]);
    if (const int row = top + row_of(2 * r); row < shape.queries && threadIdx.x % 4 == 0)
      log_sum_exp[head.first_row + row] = largest[r] + logf(total);
    totals[r] = 1 / total;
  }
  head.by_query(y, shape.y, shape.width).store(top, sums, totals);
}

#else
// Beside a very low mask, the log-sum-exp has lost the sum to rounding. So a first pass finds each
// row's `share` of that, and the weighted mean of the gradients for its weights.
struct Row {
  float shift, share, mean, unused;
};

KERNEL void __launch_bounds__(THREADS) query_gradients(COMMON_ARGUMENTS, const float* log_sum_exp,
                                                       const Store* dy, Row* rows, Store* dq) {
  __shared__ Tile keys;
  __shared__ Tile values;
  const auto [number, top] = Block(shape.queries);
  const Head head = HEAD(number);
  const Held queries(head.by_query(q, shape.q, shape.features), top);
  const Held upstream(head.by_query(dy, shape.y, shape.width), top);
  Sums<WIDTH> sums = {};
  Row own[2] = {};
  UNROLL for (int r = 0; r < 2; ++r)
    if (const int row = top + row_of(2 * r); row < shape.queries)
      own[r].shift = shift_for(log_sum_exp[head.first_row + row]);
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    for (int left = 0; left < head.end_of_keys(top); left += COLUMNS) {
      __syncthreads();
      keys.load(head.by_key(k, shape.k, shape.features), left);
      values.load(head.by_key(v, shape.v, shape.width), left);
      __syncthreads();
      const unsigned kept = head.draw<false>(top, left);
      Sums<COLUMNS> weights, slopes;
      multiply(weights, queries, keys);
      head.score<false>(weights, top, left);
      multiply(slopes, upstream, values);
      EACH_SUM(COLUMNS) {
        weights[j][n] = exponential(weights[j][n] - own[n / 2].shift);
        slopes[j][n] *= head.factor(kept, j, n);
      }
      if (pass) {
        EACH_SUM(COLUMNS) weights[j][n] *= own[n / 2].share * (slopes[j][n] - own[n / 2].mean);
        accumulate(sums, weights, keys);
      } else {
        EACH_SUM(COLUMNS)
          own[n / 2].share += weights[j][n], own[n / 2].mean += weights[j][n] * slopes[j][n];
      }
    }
    if (!pass) UNROLL for (int r = 0; r < 2; ++r) {
      own[r].share = 1 / whole_sum(own[r].share);
      own[r].mean = along_row(own[r].mean, Sum()) * own[r].share;
      if (const int row = top + row_of(2 * r); row < shape.queries && threadIdx.x % 4 == 0)
        rows[head.first_row + row] = own[r];
    }
  }
  head.by_query(dq, shape.dq, shape.features).store(top, sums, {head.scale, head.scale});
}

KERNEL void __launch_bounds__(THREADS)
    key_gradients(COMMON_ARGUMENTS, const Store* dy, const Row* rows, Store* dk, Store* dv) {
  __shared__ Tile queries;
  __shared__ Tile upstream;
  __shared__ Row columns[COLUMNS];
  const auto [number, top] = Block(shape.keys);
  const unsigned sharing = shape.heads / shape.key_heads;
  const Head first = HEAD(number * sharing);
  const Held keys(first.by_key(k, shape.k, shape.features), top);
  const Held values(first.by_key(v, shape.v, shape.width), top);
  Sums<WIDTH> for_keys = {}, for_values = {};
  for (unsigned member = 0; member < sharing; ++member) {
    const Head head = HEAD(number * sharing + member);
    for (int left = shape.is_causal ? top : 0; left < shape.queries; left += COLUMNS) {
      __syncthreads();
      queries.load(head.by_query(q, shape.q, shape.features), left);
      upstream.load(head.by_query(dy, shape.y, shape.width), left);
      if (const int query = left + threadIdx.x; threadIdx.x < COLUMNS)
        columns[threadIdx.x] = query < shape.queries ? rows[head.first_row + query] : Row{};
      __syncthreads();
      const unsigned kept = head.draw<true>(top, left);
      Sums<COLUMNS> weights, slopes;
      multiply(weights, keys, queries);
      head.score<true>(weights, top, left);
      multiply(slopes, values, upstream);
      EACH_SUM(COLUMNS) {
        const Row& own = columns[column_of(j, n)];
        const float weight = exponential(weights[j][n] - own.shift) * own.share;
        weights[j][n] = weight * head.factor(kept, j, n);
        slopes[j][n] = weights[j][n] * slopes[j][n] - weight * own.mean;
      }
      accumulate(for_values, weights, upstream);
      accumulate(for_keys, slopes, queries);
    }
  }
  first.by_key(dk, shape.dk, shape.features).store(top, for_keys, {first.scale, first.scale});
  first.by_key(dv, shape.dv, shape.width).store(top, for_values, {1, 1});
}
#endif
