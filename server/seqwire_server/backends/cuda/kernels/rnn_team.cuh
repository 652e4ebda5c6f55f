// A layer's recurrence on the tensor cores: what rnn_forward.cu and rnn_backward.cu share. Their
// arguments are those of `Recurrence` in backends/rnn/products.py; a line is a row's entry for one
// direction.
//
// Macros:  Cell, Store, HIDDEN (up to 1280), DIRECTIONS, TILES, CLUSTER and SLICED (each 1 or 0).
//          The including file defines BACKWARD.
// Slices:  without SLICED, one launch takes all frames. With it, a launch treats its steps as whole
//          sequences, and the states are in float, so that they lose nothing between slices.
// Launch:  a team of BLOCKS blocks for each direction of each group of up to 8 * TILES sequences.
//          A block owns 32 units and keeps their recurrent weights on the chip, as float16.
//          Outside the products, warp w is sequence w of each tile, and a lane is a unit.
// Frame:   it has STAGES of STAGE_TILES tiles, and in each stage the team exchanges data once.
//          Every thread calls `put` for its part, then `sent`; after `await`, it can read what the
//          others sent. Buffers alternate between frames. No block runs two frames ahead with a
//          sequence, since it needs every other block's part of the frame between.
// Memory:  the arrays of rows start at a multiple of 16 bytes.
// Limit:   with one tile, the latency of that exchange and of the chain of `mma`, once for each
//          frame. With more, the rates of `mma` and of the stores that leave a multiprocessor.
#pragma once
#include "halves.cuh"
#include "packing.cuh"
#include "squares.cuh"

INLINE float sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(-1.44269504f * x)); }
INLINE float cell_tanh(float x) {
  const float far = 2 * quick_reciprocal(1 + quick_exp2(-2.88539008f * x)) - 1;
  return fabsf(x) < 0.007f ? x : far;  // Either is within 2e-5 of tanh(x), relatively.
}

#include "cells.cuh"

#if SLICED
using State = float;
#else
using State = Store;
#endif

constexpr int BLOCKS = (HIDDEN + 63) / 64 * 2;
constexpr int THREADS = 256;
// Such a frame is shorter than a read from device memory, and repays unrolling the loop.
constexpr bool SHORT_FRAMES = TILES == 1 && CLUSTER;
constexpr int AHEAD = SHORT_FRAMES ? 4 : 2;  // By how many frames reads from global memory lead.

// A stage's tiles share each read of the weights and each barrier. More stages need fewer
// registers, and one's data travels while the next computes: a large cluster's dh takes long.
constexpr int STAGE_TILES = !CLUSTER ? (TILES < 2 ? 1 : 2) : BACKWARD && BLOCKS >= 8 ? 1 : TILES;
constexpr int STAGES = TILES / STAGE_TILES;
static_assert(STAGES * STAGE_TILES == TILES);

// A warp's weights, with as many in registers as the rest of the kernel leaves room for.
template <int COUNT> using WarpWeights = Squares<COUNT, !BACKWARD && STAGE_TILES == 1 ? 11 : 9>;

// A short frame waits for a chain of `mma`, which is better cut in two.
using TileProduct = Product<SHORT_FRAMES ? 2 : 1>;

// A power of two that takes a warp's largest magnitude to between 2^top and twice that, and its
// inverse. By default that is the top of float16's range.
struct Scale {
  float up, down;
  INLINE Scale(float magnitude, unsigned top = 14) {
    const unsigned bits = __reduce_max_sync(ALL_LANES, __float_as_uint(magnitude));
    const unsigned exponent = min(max(bits >> 23, top + 1), top ? 254u : 253u);
    up = __uint_as_float((254 + top - exponent) << 23);
    down = __uint_as_float((exponent - top) << 23);
  }
};

// Warp w serves blocks w, w + 8, ..., as far as the team has them.
[[maybe_unused]] constexpr int PEERS = (BLOCKS + 7) / 8;
INLINE int peer(int n) { return threadIdx.x / 32 + 8 * n; }
INLINE bool has_peer(int n) { return 8 * n + 8 <= BLOCKS || peer(n) < BLOCKS; }

// A block's part of h for one tile: Halves, and if h is not bounded, a word for each sequence whose
// y is its Scale::down.
struct Slice {
  uint4 words[Cell::BOUNDED ? 32 : 40];
  INLINE uint4* word(int index) { return words + index; }

  // Turns a warp's units into its words: lane l gets units 8 (l % 4) to 8 (l % 4) + 7.
  static INLINE uint4 pack(float value) {
    const unsigned pair = pack_halves(value, __shfl_down_sync(ALL_LANES, value, 1));
    const auto from = [&](int n) { return __shfl_sync(ALL_LANES, pair, threadIdx.x % 4 * 8 + n); };
    return {from(0), from(2), from(4), from(6)};
  }
};

// A thread's place in the batch and in the layer.
//
// Each `stride` groups share a run of sequences, round-robin. So all have about
// the same lengths, and their sequences end one by one. Clusters have a stride of 1.
struct Role {
  Packing packing;
  int warp, lane, block, unit, direction, group, frames;
  int batch, first_rank, stride;
  int skipped = 0, most = 0x7fffffff;  // The frames before the slice, and in it.
  int length[TILES];  // Of this warp's sequences.
  bool descending;

  INLINE Role(const i64* table, i64 batch, i64 first_team, i64 groups, i64 begin, i64 end)
      : packing(table, batch), batch(batch), stride(CLUSTER ? 1 : groups) {
    warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    block = blockIdx.x % BLOCKS, unit = block * 32 + lane;
    const unsigned team = first_team + blockIdx.x / BLOCKS;
    direction = team % DIRECTIONS, group = team / DIRECTIONS;
    first_rank = group / stride * stride * 8 * TILES + group % stride;
    frames = length_of(0, 0);
    descending = (direction == 1) != BACKWARD;
    if (SLICED) {
      begin = min(begin, i64(frames)), end = min(end, i64(frames));
      skipped = descending ? frames - end : begin, frames = most = end - begin;
      packing.starts += skipped;
    }
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) length[tile] = length_of(tile, warp);
  }

  INLINE int rank(int tile, int sequence) const {
    return first_rank + (8 * tile + sequence) * (CLUSTER ? 1 : stride);
  }
  INLINE int length_of(int tile, int sequence) const {  // 0 past the batch.
    const int whole = rank(tile, sequence) < batch ? packing.lengths[rank(tile, sequence)] : 0;
    return SLICED ? min(max(whole - skipped, 0), most) : whole;
  }

  INLINE int frame(int step) const { return descending ? frames - 1 - step : step; }
  // Whether a sequence of that length has the step's frame, and how many steps it has had before.
  INLINE bool alive(int step, int length) const { return unsigned(frame(step)) < unsigned(length); }
  INLINE int age(int step, int length) const { return descending ? step - frames + length : step; }

  INLINE bool has_unit() const { return HIDDEN % 64 == 0 || unit < HIDDEN; }
  INLINE bool has_state(int tile) const { return has_unit() && length[tile] > 0; }
  INLINE bool active(int step, int tile) const { return has_unit() && alive(step, length[tile]); }

  // The first row of a step's frame. Read it a step before it is needed.
  INLINE unsigned start(int step) const {
    return step < frames ? __ldg(reinterpret_cast<const unsigned*>(packing.starts + frame(step)))
                         : 0;
  }

  // This warp's line at the frame with that start. A cluster's tiles are a constant apart.
  INLINE i64 line(unsigned start, int tile) const {
    const i64 line = (start + rank(CLUSTER ? 0 : tile, warp)) * DIRECTIONS + direction;
    return line + (CLUSTER ? 8 * tile * DIRECTIONS : 0);
  }

  // This thread's element of vector k of that line, which has so many `vectors`.
  INLINE i64 at(unsigned start, int tile, int k = 0, int vectors = 1) const {
    return line(start, tile) * (vectors * HIDDEN) + unit + k * HIDDEN;
  }

  INLINE i64 state(int tile) const {
    return (i64(direction) * batch + packing.order[rank(tile, warp)]) * HIDDEN + unit;
  }
};

// How many tiles of a stage to multiply at a step: its first ones, which have that frame. A cluster
// counts on data from all of them.
struct ActiveTiles {
  const Role& role;
  int longest[TILES];

  INLINE ActiveTiles(const Role& role) : role(role) {
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) longest[tile] = role.length_of(tile, 0);
  }
  INLINE int count(int step, int stage) const {
    int tiles = 0;
#pragma unroll
    for (int b = 0; b < STAGE_TILES; ++b)
      tiles += CLUSTER || stage + b == 0 || role.alive(step, longest[stage * STAGE_TILES + b]);
    return tiles;
  }
};

// A block's elements of some vectors, on their way from global memory: NARROW vectors of `Store`,
// then WIDE ones of float. A warp copies those of its own sequence, as the aligned words of 16
// bytes that hold them, a word for each lane.
template <int NARROW, int WIDE> struct Prefetch {
  static constexpr bool ALIGNED = HIDDEN * sizeof(Store) % 16 == 0;
  static constexpr int SHORT = 2 * sizeof(Store) + !ALIGNED, LONG = 8 + !ALIGNED;
  static constexpr int WORDS = NARROW * SHORT + WIDE * LONG, COPIES = (WORDS + 31) / 32;
  struct alignas(128) Row {
    uint4 words[WORDS];
  };
  using Shared = Row[AHEAD][TILES][8];

  Shared& shared;
  const Role& role;
  // Of this lane's copies: where they start in line 0, how far apart lines are, and how many bytes
  // of the block's elements are left from there on.
  u64 address[COPIES] = {};
  unsigned line_bytes[COPIES] = {};
  int wanted[COPIES];

  INLINE Prefetch(Shared& shared, const Role& role) : shared(shared), role(role) {
#pragma unroll
    for (int n = 0; n < COPIES; ++n) wanted[n] = -16;
  }

  static INLINE int first_word(int slot) {
    return slot <= NARROW ? slot * SHORT : NARROW * SHORT + (slot - NARROW) * LONG;
  }

  // Has a slot hold vector k of an array whose lines have so many `vectors`.
  template <class T> INLINE void connect(int slot, const T* array, int k = 0, int vectors = 1) {
    const int units = min(HIDDEN - role.block * 32, 32);
#pragma unroll
    for (int n = 0; n < COPIES; ++n) {
      const int word = 32 * n + role.lane - first_word(slot);
      if (word < 0 || word >= (slot < NARROW ? SHORT : LONG) || units <= 0) continue;
      address[n] = u64(array + k * HIDDEN + role.block * 32) + 16 * word;
      line_bytes[n] = vectors * HIDDEN * sizeof(T);
      wanted[n] = units * int(sizeof(T)) - 16 * word;
    }
  }

  INLINE void request(int step, int stage, unsigned start) {
#pragma unroll
    for (int tile = stage * STAGE_TILES; tile < (stage + 1) * STAGE_TILES; ++tile)
#pragma unroll
      for (int n = 0; n < COPIES; ++n) {
        const u64 from = address[n] + u64(unsigned(role.line(start, tile))) * line_bytes[n];
        const int skew = ALIGNED ? 0 : from % 16;
        if (role.alive(step, role.length[tile]) && wanted[n] + skew > 0)
          copy_async(shared[step % AHEAD][tile][role.warp].words + 32 * n + role.lane,
                     reinterpret_cast<const uint4*>(from - skew));
      }
    commit_copies();
  }

  INLINE void begin() {
    for (int step = 0; step < AHEAD; ++step)
#pragma unroll
      for (int stage = 0; stage < STAGES; ++stage) request(step, stage, role.start(step));
  }

  // Waits for the oldest request that no call has waited for.
  INLINE void await() const {
    await_copies<AHEAD * STAGES - 1>();
    __syncwarp();
  }

  // This thread's `element`, by its address in global memory.
  template <class T> INLINE float take(int step, int tile, int slot, const T* element) const {
    const uint4* words = shared[step % AHEAD][tile][role.warp].words + first_word(slot);
    const int skew = ALIGNED ? 0 : u64(element - role.lane) % 16 / sizeof(T);
    return reinterpret_cast<const T*>(words)[skew + role.lane];
  }
};

#if CLUSTER
#include "exchange_cluster.cuh"
#else
#include "exchange_grid.cuh"
#endif
