// What a label adds to the score of a text so far. One thread scores one label.
//
// Limit:   the dependent loads of each lookup in a trie, most of all in the language model's.
// Oracle:  backends/cpu/text_prefixes.py and `Backoff`, whose names these are.
#pragma once
#include "text.cuh"

constexpr double IMPOSSIBLE = -99;

// The fields of `Scoring`, `Labels`, `Vocabulary`, `Ngrams` and `Hotwords`, as a kernel's
// parameters or a struct's members. F is given the type and the name of each.
#define TABLES(F)                                                                               \
  F(i64, blank) F(i64, beam) F(i64, order) F(i64, over_words) F(i64, closed) F(i64, start_word) \
  F(i64, end_word) F(i64, unknown_word) F(double, lm_weight) F(double, unknown_score)           \
  F(double, byte_score) F(double, hot_score) F(double, word_bonus) F(double, margin)            \
  F(const int*, classes) F(const int*, joining) F(const int*, offsets) F(const int*, symbols)   \
  F(const int*, tokens)                                                                         \
  F(const int*, children) F(const int*, last_bytes) F(const int*, words) F(const float*, best)  \
  F(const int*, lm_last_words) F(const float*, lm_scores) F(const float*, lm_backoffs)          \
  F(const int*, lm_children)                                                                    \
  F(const int*, hot_children) F(const int*, hot_last_bytes) F(const int*, hot_shorter)          \
  F(const int*, hot_depths) F(const float*, hot_bonuses) F(const float*, hot_estimates)
#define AS_MEMBER(type, name) type name;
#define AS_PARAMETER(type, name) type name,
#define AS_ARGUMENT(type, name) name,

// Texts are told apart by 64-bit hashes. Those of `recent` only decide what is pruned.
struct Prefix {
  u64 text, word, key, ending;
  double estimate;
  unsigned recent[RECENT_WORDS];
  int context[MAX_ORDER - 1];
  int length, node, hot;
  bool ends_in_space, joined;
};

// Enough for a few values. A long row of them needs `mixed`.
INLINE u64 combined(u64 hash, u64 value) { return hash * 0x9E3779B97F4A7C15ull + value; }

INLINE u64 mixed(u64 hash, int value) {
  hash = combined(hash + unsigned(value), 1);
  hash = (hash ^ hash >> 32) * 0xBF58476D1CE4E5B9ull;
  return hash ^ hash >> 29;
}

// The node that follows `node` with that key, or -1. Each round has seven independent loads, and so
// does the work of three rounds of bisection in the time of one.
INLINE int child(const int* children, const int* keys, int node, int key) {
  unsigned first = children[node], end = children[node + 1];
  while (end - first > 1) {
    const unsigned step = (end - first + 7) / 8;
    unsigned passed = 0;
#pragma unroll
    for (int k = 1; k < 8; ++k) passed += keys[min(first + k * step, end - 1)] <= key;
    first = min(first + passed * step, end - 1);
    end = min(first + step, end);
  }
  return first < end && keys[first] == key ? int(first) : -1;
}

// Each method changes a prefix in place, and adds to `score`. No product is fused with a sum, so
// ties fall as in the definition.
struct Scorer {
  TABLES(AS_MEMBER)

  INLINE Prefix empty() const {
    Prefix prefix = {};
    prefix.ends_in_space = true;
#pragma unroll
    for (int k = 0; k < MAX_ORDER - 1; ++k) prefix.context[k] = -1;
    if (order > 1 && start_word >= 0) prefix.context[0] = start_word;
    double score = 0;
    match(prefix, score, ' ');
    settle(prefix, score);
    return prefix;
  }

  // Returns -inf if the label may not come next.
  INLINE double extend(Prefix& prefix, int label) const {
    const int first = offsets[label], end = offsets[label + 1], token = tokens[label];
    double score = 0;
    if (token != NO_WORD && !(prefix.ends_in_space && end - first == 1 && symbols[first] == SPACE))
      predict(prefix, score, token, IMPOSSIBLE);
    for (int at = first; at < end; ++at) spell(prefix, score, symbols[at]);
    settle(prefix, score);
    return score;
  }

  INLINE double finish(Prefix& prefix) const {
    double score = 0;
    spell(prefix, score, SPACE);
    if (end_word != NO_WORD) predict(prefix, score, end_word, IMPOSSIBLE);
    return score - prefix.estimate;
  }

  INLINE void spell(Prefix& prefix, double& score, int symbol) const {
    if (symbol > 0) {
      prefix.text = mixed(prefix.text, symbol), prefix.ends_in_space = false;
      prefix.word = mixed(prefix.word, symbol);
      if (const int byte = symbol & 255) {
        ++prefix.length, prefix.joined = false;
        if (prefix.node >= 0) prefix.node = child(children, last_bytes, prefix.node, byte);
        match(prefix, score, byte);
      }
    } else if (symbol == JOIN) {
      prefix.joined = true;
      match(prefix, score, ' ');
    } else if (symbol != ENTER || !prefix.joined) {
      if (symbol == SPACE && prefix.joined) score = -INFINITE;
      if (symbol == SPACE && !prefix.ends_in_space)
        prefix.text = mixed(prefix.text, SPACE), prefix.ends_in_space = true;
      if (prefix.length) close_word(prefix, score);
    }
  }

  INLINE void close_word(Prefix& prefix, double& score) const {
    const int word = prefix.node >= 0 ? words[prefix.node] : NO_WORD;
    if (!prefix.joined) match(prefix, score, ' ');
    const bool is_hot = hot_depths[prefix.hot] > 1;
    if (word == NO_WORD && !is_hot) score += closed ? -INFINITE : spelling_score(prefix);
    const double least = is_hot ? hot_score : IMPOSSIBLE;
    if (over_words) predict(prefix, score, word == NO_WORD ? unknown_word : word, least);
    score += word_bonus;
#pragma unroll
    for (int k = RECENT_WORDS - 1; k > 0; --k) prefix.recent[k] = prefix.recent[k - 1];
    prefix.recent[0] = prefix.word;
    prefix.word = prefix.length = prefix.node = 0;
    prefix.joined = false;
  }

  INLINE void predict(Prefix& prefix, double& score, int word, double least) const {
    double log10 = word == UNKNOWN ? unknown_score : lm_scores[word];
    int found = word;
#pragma unroll
    for (int k = 0; k < MAX_ORDER - 1; ++k) {
      if (k + 1 >= order) break;
      const int node = prefix.context[k];
      prefix.context[k] = found, found = -1;
      if (node < 0) continue;
      const float backoff = lm_backoffs[node];
      found = child(lm_children, lm_last_words, node, word);
      log10 = found >= 0 ? lm_scores[found] : log10 + backoff;
    }
    score += __dmul_rn(lm_weight, fmax(log10, least));
  }

  INLINE double word_weight() const { return over_words ? lm_weight : 0; }

  INLINE double spelling_score(const Prefix& prefix) const {
    return __dmul_rn(word_weight() * byte_score, prefix.length);
  }

  INLINE void match(Prefix& prefix, double& score, int byte) const {
    int node = prefix.hot, found;
    while ((found = child(hot_children, hot_last_bytes, node, byte)) < 0 && node > 0)
      node = hot_shorter[node];
    prefix.hot = max(found, 0);
    score += hot_bonuses[prefix.hot];
  }

  INLINE void settle(Prefix& prefix, double& score) const {
    const bool is_hot = hot_depths[prefix.hot] > 1 && prefix.length > 0;
    double estimate = hot_estimates[prefix.hot];
    if (prefix.node >= 0 || is_hot) {
      const double unigram = prefix.node >= 0 ? best[prefix.node] : IMPOSSIBLE;
      estimate += __dmul_rn(word_weight(), is_hot ? fmax(unigram, hot_score) : unigram);
    } else if (closed || prefix.joined) {
      score = -INFINITE;
    } else {
      estimate += __dmul_rn(word_weight(), unknown_score);
      estimate += spelling_score(prefix);
    }
    score += estimate - prefix.estimate;
    prefix.estimate = estimate;

    u64 hash = prefix.word;
#pragma unroll
    for (int k = 0; k < MAX_ORDER - 1; ++k) hash = combined(hash, prefix.context[k]);
    prefix.key = combined(hash, prefix.text);
#pragma unroll
    for (int k = 0; k < RECENT_WORDS; ++k) hash = combined(hash, prefix.recent[k]);
    prefix.ending = combined(hash, prefix.hot);
  }
};
