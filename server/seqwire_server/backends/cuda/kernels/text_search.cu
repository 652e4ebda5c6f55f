// Beam search for words, in float64 logarithms. The results are those of `Found`.
//
// Launch:  after text_classes, with BLOCK threads, at least `beam`. A block takes one sequence at a
//          time through a slice of its frames, and has scratch for twice `capacity` candidates.
// Frame:   a thread extends one hypothesis by one class, and `select` makes the next beam of those
//          candidates: six barriers. If all hypotheses only repeat their class, two are enough.
// Needs:   `earlier` hypotheses that were found with the same tables.
// Limit:   the dependent steps, and the lookups of text_prefixes.cuh in them.
#include "text_prefixes.cuh"
#include "text_select.cuh"

// `score` is set only between slices, and between the chunks of a live stream.
struct alignas(16) Hypothesis {
  Prefix prefix;
  double score;
  int label, last_class;
};

// A row of the table that cuda/text_search.py builds.
struct Sequence {
  i64 index, first_row, frames, first_earlier, earlier_count;
};

static_assert(sizeof(Hypothesis) == 112 && sizeof(Candidate) == 40, "as in cuda/text_search.py");

// How a hypothesis came about. It is also the candidates' order among equals.
INLINE int step(int class_rank, int parent, int label) {
  return class_rank << 26 | parent << 18 | label;
}
INLINE int parent_of(int step) { return step >> 18 & 255; }
INLINE int label_of(int step) { return step & ((1 << 18) - 1); }

// A block's beam. Every thread has a copy of this, and calls each method.
struct Beam {
  const Scorer& scorer;
  Spilling<Hypothesis> held, next;  // Those of the last frame's candidates, and of this frame's.
  Spilling<Candidate> candidates, spare;
  double* scores;  // For each place in the beam, best first,
  int* slots;      // and where it is in `held`.
  unsigned* made;  // Counts all the block's candidates, modulo 2^32.
  unsigned made_before;
  int size;

  INLINE const Hypothesis& operator[](int place) const { return held[slots[place]]; }

  // Makes the candidates that reach `bound`, and returns the highest of their `least`. Lane k has
  // the k-th `choice`.
  INLINE double extend(Choice choice, int tried, double bound) {
    double top = -INFINITE;
    for (int first = 0; first < tried * size; first += BLOCK) {
      const int pair = first + threadIdx.x, rank = pair / size, place = pair % size;
      const int c = __shfl_sync(ALL_LANES, choice.index, rank % 32);
      const float log_probability = __shfl_sync(ALL_LANES, choice.log_probability, rank % 32);
      const double score = scores[place] + log_probability;
      const bool is_tried = place == 0 || (place + 1) * rank <= FULLY_TRIED_CLASSES * scorer.beam;
      if (rank >= tried || !is_tried || score < bound) continue;

      const Hypothesis& before = (*this)[place];
      const bool repeats = before.last_class == c, grows = !repeats && c != scorer.blank;
      int label = repeats ? before.label : c, second = grows ? scorer.joining[c] : -1;
      for (; label >= 0; label = second, second = -1) {
        Prefix prefix = before.prefix;
        const double total = grows ? score + scorer.extend(prefix, label) : score;
        if (total < bound) continue;
        const int slot = atomicAdd(made, 1u) - made_before;
        const double least = fmin(total, score);
        next[slot] = {prefix, 0, label, c};
        candidates[slot] = {total, least, combined(prefix.key, label),
                            combined(prefix.ending, label), step(rank, place, label), slot};
        top = fmax(top, least);
      }
    }
    return block_reduce<BLOCK>(top, Max());
  }

  // Takes the beam through a frame, and notes each place's step in `history`.
  INLINE void advance(Choice choice, int nbest, bool is_first, int* history) {
    const int place = threadIdx.x;
    const double margin = scorer.margin, score = scores[0] + choice.log_probability;
    const double top = __shfl_sync(ALL_LANES, score, 0);

    // The floor is known only once the candidates are scored. It is at least `sure`, which the best
    // hypothesis sets without a new label. A higher guess saves lookups, and is seldom too high.
    const bool is_sure = choice.index == scorer.blank || choice.index == (*this)[0].last_class;
    const int sure_rank = __ffs(__ballot_sync(ALL_LANES, is_sure)) - 1;
    const double sure = __shfl_sync(ALL_LANES, score, sure_rank) - margin;
    double bound = fmax(sure, top - 1.5 * margin), floor;
    int tried = __popc(__ballot_sync(ALL_LANES, score >= bound)), count;

    if (tried == 1 && sure_rank == 0 && !is_first) {
      const int c = __shfl_sync(ALL_LANES, choice.index, 0);
      const float log_probability = __shfl_sync(ALL_LANES, choice.log_probability, 0);
      if (!__syncthreads_count(place < size && (*this)[place].last_class != c)) {
        const bool lives = place < size && (scores[place] += log_probability) >= sure;
        if (lives) history[place] = step(0, place, (*this)[place].label);
        size = __syncthreads_count(lives);
        return;
      }
    }

    while (true) {
      floor = fmax(sure, extend(choice, tried, bound) - margin);
      count = *made - made_before, made_before += count;
      if (floor >= bound) break;
      bound = floor, tried = __popc(__ballot_sync(ALL_LANES, score >= bound));
      __syncthreads();
    }
    size = select(candidates, spare, count, floor, nbest, scorer.beam,
                  [&](int to, const Candidate& own) {
                    scores[to] = own.score, slots[to] = own.slot, history[to] = own.order;
                  });
    const Spilling<Hypothesis> unused = held;
    held = next, next = unused;
  }

  // Gives the best texts' scores and places, and returns how many there are.
  INLINE int finish(int nbest, double* text_scores, int* places) {
    if (const int place = threadIdx.x; place < size) {
      Prefix prefix = (*this)[place].prefix;
      const double score = scores[place] + scorer.finish(prefix);
      candidates[place] = {score, score, prefix.text, 0, place, place};
    }
    __syncthreads();
    return select(candidates, spare, size, -1e308, MAX_BEAM, nbest,
                  [&](int k, const Candidate& own) {
                    text_scores[k] = own.score, places[k] = own.slot;
                  });
  }
};

// Follows `place` back through the history, unless it is -1, and returns where it began. The block
// loads many frames at once, so that the dependent loads are from shared memory.
INLINE int trace(const int* history, i64 frames, int beam, int place, int* path) {
  constexpr int TILE = 4 * MAX_BEAM;
  __shared__ int tile[TILE];
  for (i64 end = frames; end > 0; end -= TILE / beam) {
    const int count = min(end, i64(TILE / beam));
    for (int i = threadIdx.x; i < count * beam; i += BLOCK)
      tile[i] = history[(end - count) * beam + i];
    __syncthreads();
    for (int t = count - 1; t >= 0 && place >= 0; --t) {
      const int own = tile[t * beam + place];
      path[end - count + t] = label_of(own), place = parent_of(own);
    }
    __syncthreads();
  }
  return place;
}

// `history` is [rows, beam]. `later` [batch, beam] gets each sequence's hypotheses and `sizes`
// their number. Both may be null if there is one slice, and the sequences are no live streams.
KERNEL void __launch_bounds__(BLOCK)
text_search(TABLES(AS_PARAMETER) const Sequence* sequences, i64 batch, i64 rows, i64 nbest,
            const Choice* __restrict__ choices, const Hypothesis* earlier, i64 capacity,
            Hypothesis* hypotheses, Candidate* candidates, int* history, double* scores,
            int* places, bool* unfinished, int* paths, int* origins, Hypothesis* later,
            int* sizes, i64 are_live, i64 begin, i64 end) {
  __shared__ Hypothesis shared_hypotheses[2][IN_SHARED];
  __shared__ Candidate shared_candidates[2][IN_SHARED];
  __shared__ double beam_scores[BLOCK];
  __shared__ int slots[BLOCK];
  __shared__ unsigned made;
  const Scorer scorer = {TABLES(AS_ARGUMENT)};
  hypotheses += 2 * capacity * blockIdx.x, candidates += 2 * capacity * blockIdx.x;
  Beam own = {scorer,
              {shared_hypotheses[0], hypotheses}, {shared_hypotheses[1], hypotheses + capacity},
              {shared_candidates[0], candidates}, {shared_candidates[1], candidates + capacity},
              beam_scores, slots, &made, 0, 0};
  const int k = threadIdx.x, traced = are_live ? beam : nbest;
  if (k == 0) made = 0;

  for (i64 turn = blockIdx.x; turn < batch; turn += gridDim.x) {
    const Sequence sequence = sequences[turn];
    const i64 n = sequence.index, first_row = sequence.first_row, frames = sequence.frames;
    if (begin > 0 && begin >= frames) break;  // It has ended, as have the shorter ones after it.
    own.size = begin > 0 ? sizes[n] : max(int(sequence.earlier_count), 1);
    if (k < own.size) {
      if (begin > 0) own.held[k] = later[n * beam + k];
      else if (sequence.earlier_count) own.held[k] = earlier[sequence.first_earlier + k];
      else own.held[k] = {scorer.empty(), 0, int(blank), int(blank)};
      beam_scores[k] = own.held[k].score, slots[k] = k;
    }
    __syncthreads();

    Choice ahead = choices[(first_row + begin) * 32 + k % 32];
    for (i64 t = begin; t < min(frames, end); ++t) {
      const Choice choice = ahead;
      ahead = choices[(first_row + min(t + 1, frames - 1)) * 32 + k % 32];
      own.advance(choice, nbest, t == 0, history + (first_row + t) * beam);
    }

    if (later && k < own.size)
      later[n * beam + k] = {own[k].prefix, beam_scores[k], own[k].label, own[k].last_class};
    if (later && k == 0) sizes[n] = own.size;
    if (end < frames) {
      __syncthreads();
      continue;
    }
    int* own_places = places + n * nbest;
    if (k < nbest) scores[n * nbest + k] = k ? -INFINITE : beam_scores[0], own_places[k] = 0;
    const int texts = own.finish(nbest, scores + n * nbest, own_places);
    if (k == 0) unfinished[n] = texts == 0;

    int place = -1;
    if (k < traced) place = are_live ? (k < own.size ? k : 0) : own_places[k < texts ? k : 0];
    int* path = paths + min(k, traced - 1) * rows + first_row;
    place = trace(history + first_row * beam, frames, beam, place, path);
    if (k < traced) origins[n * traced + k] = place;
  }
}
