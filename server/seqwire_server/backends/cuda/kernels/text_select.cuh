// Merges, sorts and prunes a frame's candidates, with all threads of a block.
//
// A candidate's rank is the count of those that beat it. Ties go by `order`, and sums are taken
// best first, so nothing depends on where a candidate was stored.
//
// Limit:   four passes with a barrier each, all quadratic in the number of candidates.
#pragma once
#include "text.cuh"

constexpr int IN_SHARED = 96;

// An array whose first elements are in shared memory. Few frames need the others.
template <class T> struct Spilling {
  T *shared, *global;
  INLINE T& operator[](int i) const { return (i < IN_SHARED ? shared : global)[i]; }
};

struct Candidate {
  double score, least;  // `least` is the lower of its scores before and after its prefix's.
  u64 key, ending;
  int order, slot;  // `order` is unique, and `slot` is the caller's.
};

// Rounded as in the definition.
INLINE double log_add(double a, double b) {
  return fmax(a, b) + (log1p(exp(-fabs(a - b))) + 65536.0 - 65536.0);
}

// The first living candidate with that key from `first` to before `end`, or else `end`.
template <class Array> INLINE int find(Array candidates, int first, int end, u64 key) {
  int found = end;
#pragma unroll 4
  for (int j = end - 1; j >= first; --j) found = candidates[j].key == key ? j : found;
  return found;
}

// Drops the candidates of `a` whose `least` is under `floor`, adds up those of one key, and keeps
// `alike` of one ending. Calls keep(place, candidate) for the best `width`, and returns how many
// those are. `b` is scratch. Needs a barrier before it, and ends with one. `count` is not 0.
template <class Array, class Keep>
INLINE int select_from(Array a, Array b, int count, double floor, int alike, int width, Keep keep) {
  __shared__ int kept;
  for (int i = threadIdx.x; i < count; i += BLOCK) {
    Candidate own = a[i];
    int rank = 0;
#pragma unroll 4
    for (int j = 0; j < count; ++j)
      rank += (a[j].score > own.score) | ((a[j].score == own.score) & (a[j].order < own.order));
    if (own.least < floor) own.score = -INFINITE, own.key = 0;
    else own.key |= 1ull << 63;
    b[rank] = own;
  }
  __syncthreads();

  for (int i = threadIdx.x; i < count; i += BLOCK) {
    Candidate own = b[i];
    if (own.key && find(b, 0, i, own.key) == i) {
      for (int j = i; (j = find(b, j + 1, count, own.key)) < count;)
        own.score = log_add(own.score, b[j].score);
    } else {
      own.score = -INFINITE;
    }
    a[i] = own;
  }
  __syncthreads();

  for (int i = threadIdx.x; i < count; i += BLOCK) {
    Candidate own = a[i];
    int rank = 0, rank_in_ending = 0;
#pragma unroll 4
    for (int j = 0; j < count; ++j) {
      const bool is_ahead = (a[j].score > own.score) | ((a[j].score == own.score) & (j < i));
      rank += is_ahead, rank_in_ending += is_ahead & (a[j].ending == own.ending);
    }
    if (rank_in_ending >= alike) own.score = -INFINITE;
    b[rank] = own;
  }
  __syncthreads();

  for (int i = threadIdx.x; i < count; i += BLOCK) {
    int place = 0;
#pragma unroll 4
    for (int j = 0; j < i; ++j) place += b[j].score > -INFINITE;
    const bool lives = b[i].score > -INFINITE;
    if (lives && place < width) keep(place, b[i]);
    if (i == count - 1) kept = min(place + lives, width);
  }
  __syncthreads();
  return kept;
}

// The same, with plain loads from shared memory where all fit there.
template <class Keep>
INLINE int select(Spilling<Candidate> a, Spilling<Candidate> b, int count, double floor, int alike,
                  int width, Keep keep) {
  return count <= IN_SHARED ? select_from(a.shared, b.shared, count, floor, alike, width, keep)
                            : select_from(a, b, count, floor, alike, width, keep);
}
