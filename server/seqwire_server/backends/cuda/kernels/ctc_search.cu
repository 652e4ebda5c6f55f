// Prefix beam search, in float64 logarithms.
//
// Launch:  a block of 256 threads for each sequence, after ctc_rows. Its steps are frames,
//          and between two slices `saved` [batch, beam] has the prefixes.
// Frame:   the candidates are each prefix as it stands, and `pairs` of a prefix's rank and the
//          rank of a class that extends it. Each counts those that beat it, which is its new rank.
// Limit:   the dependent steps, with four barriers each.
#include "ctc.cuh"

constexpr int THREADS = 256, MAX_BEAM = 256, MAX_CANDIDATES = 2080;

// Where a label begins on a path. A sequence has nodes [2, frames, beam]: those of prefixes that
// stood already, then those of new ones.
struct Node {
  i64 earlier, label;
};

// The paths of a prefix that end in one way: their sum, and the best with its last label's node.
struct Paths {
  double sum, best;
  i64 node;
  INLINE Paths times(double score) const { return {sum + score, best + score, node}; }
};

INLINE Paths merged(const Paths& a, const Paths& b) {
  const double top = fmax(a.sum, b.sum), low = fmin(a.sum, b.sum);
  const double sum = low == -INFINITE ? top : top + log1p(exp(low - top));
  return {sum, fmax(a.best, b.best), a.best >= b.best ? a.node : b.node};
}

// Prefixes are told apart by a 64-bit hash of their labels.
struct Prefix {
  Paths in_blank, in_label, all;
  u64 hash, shorter_hash;
  int last, size;

  // The paths that a new label may follow: a repeat needs a blank first.
  INLINE const Paths& before(int label) const { return label == last ? in_blank : all; }
};

static_assert(sizeof(Prefix) == 96, "as in cuda/ctc/paths.py");

INLINE u64 hash_with(u64 hash, int label) {
  hash = (hash + label + 1) * 0x9E3779B97F4A7C15ull;
  hash = (hash ^ hash >> 32) * 0xBF58476D1CE4E5B9ull;
  return hash ^ hash >> 29;
}

KERNEL void __launch_bounds__(THREADS)
ctc_search(BATCH, const Real* __restrict__ x, const Normaliser* normalisers, i64 wanted,
           const int* __restrict__ best_classes, i64 beam, i64 nbest, i64 pair_count,
           const int* __restrict__ pairs, Node* nodes, int* labels, int* starts, double* scores,
           i64 begin, i64 end, Prefix* saved) {
  __shared__ Prefix prefixes[MAX_BEAM];
  __shared__ double candidates[MAX_CANDIDATES];
  __shared__ int chosen[MAX_BEAM];
  const Paths none = {-INFINITE, -INFINITE, -1}, certain = {0, 0, -1};
  const i64 n = blockIdx.x, steps = Sequence(table, batch, n).frames;
  const i64 frames = padded_frames(table);
  x += sequence_start(table, n);
  const int rank = threadIdx.x, total = beam + pair_count;
  nodes += n * 2 * frames * beam;
  labels += n * nbest * frames, starts += n * nbest * frames;
  scores += n * nbest, saved += n * beam + rank;
  const Prefix missing = {none, none, none, 0, 0, -1, 0};
  if (begin == 0) {
    for (i64 k = rank; k < nbest * frames; k += THREADS) labels[k] = starts[k] = -1;
    prefixes[rank] = rank == 0 ? Prefix{certain, none, certain, 1, 0, -1, 0} : missing;
    if (rank == 0) scores[0] = 0;
  } else {
    if (isnan(scores[0])) return;  // An earlier slice has met NaN.
    prefixes[rank] = rank < beam ? *saved : missing;
  }
  __syncthreads();

  for (i64 t = begin; t < min(steps, end); ++t) {
    const i64 row = t * batch + n;
    const Normaliser normaliser = normalisers[row];
    if (isnan(normaliser.top)) {
      if (rank < nbest) scores[rank] = rank == 0 ? NOT_A_NUMBER : -INFINITE;
      return;
    }
    const auto score = [&](i64 label) {
      return normaliser(log_score(x[t * frame_stride + label], input));
    };
    const auto extension = [&](int pair) {
      return best_classes[row * wanted + pairs[2 * pair + 1]];
    };

    // A prefix as it stands: a blank, its last label again, or that label after a shorter prefix.
    Prefix kept = prefixes[rank];
    bool begins = false;  // Whether its best path that ends in the label begins that label here.
    if (rank < beam) {
      Paths from_shorter = none;
      for (int other = 0; other < beam; ++other)
        if (kept.size > 0 && prefixes[other].hash == kept.shorter_hash)
          from_shorter = prefixes[other].before(kept.last);
      begins = from_shorter.best > kept.in_label.best;
      if (kept.size > 0)
        kept.in_label = merged(kept.in_label, from_shorter).times(score(kept.last));
      kept.in_blank = kept.all.times(score(blank));
      if (begins) {
        nodes[t * beam + rank] = {kept.in_label.node, kept.last};
        kept.in_label.node = t * beam + rank;
      }
      kept.all = merged(kept.in_blank, kept.in_label);
      candidates[rank] = kept.all.sum, chosen[rank] = -1;
    }
    for (int pair = THREADS - 1 - rank; pair < pair_count; pair += THREADS) {
      const Prefix& shorter = prefixes[pairs[2 * pair]];
      const int label = extension(pair);
      bool known = false;
      for (int other = 0; other < beam; ++other)
        known |= prefixes[other].shorter_hash == shorter.hash && prefixes[other].last == label;
      candidates[beam + pair] = known ? -INFINITE : shorter.before(label).sum + score(label);
    }
    __syncthreads();

    int kept_rank = beam;
    for (int candidate = rank; candidate < total; candidate += THREADS) {
      const double own = candidates[candidate];
      if (!(own > -INFINITE)) continue;
      int ahead = 0;
#pragma unroll 4
      for (int other = 0; other < total; ++other)
        ahead += candidates[other] > own || (candidates[other] == own && other < candidate);
      if (ahead < beam) chosen[ahead] = candidate;
      if (candidate < beam) kept_rank = ahead;
    }
    __syncthreads();

    const int source = rank < beam ? chosen[rank] : -1;
    Prefix fresh = missing;
    if (source >= beam) {
      const Prefix& shorter = prefixes[pairs[2 * (source - beam)]];
      const int label = extension(source - beam);
      Paths paths = shorter.before(label).times(score(label));
      const i64 node = (frames + t) * beam + rank;
      nodes[node] = {paths.node, label}, paths.node = node;
      fresh = {none,         paths, paths,           hash_with(shorter.hash, label),
               shorter.hash, label, shorter.size + 1};
    }
    __syncthreads();
    if (source < 0 || source >= beam) prefixes[rank] = fresh;
    if (kept_rank < beam) prefixes[kept_rank] = kept;
    __syncthreads();
  }

  if (end != LAST && rank < beam) *saved = prefixes[rank];
  if (end != LAST || rank >= nbest) return;
  const Prefix& found = prefixes[rank];
  scores[rank] = found.all.sum;
  for (i64 k = found.size - 1, node = found.all.node; k >= 0; --k, node = nodes[node].earlier)
    labels[rank * frames + k] = nodes[node].label, starts[rank * frames + k] = node / beam % frames;
}
