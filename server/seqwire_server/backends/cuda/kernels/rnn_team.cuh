// A layer's whole recurrence on the tensor cores, in one launch: what rnn_forward.cu and
// rnn_backward.cu share. Their arguments are those of `Recurrence` in backends/rnn/products.py;
// a line is a row's entry for one direction.
//
// Macros:  Cell, Store, HIDDEN (up to 1024), DIRECTIONS, TILES, and CLUSTER (1 or 0).
// Launch:  a team of BLOCKS blocks for each direction of each group of 8 * TILES sequences.
//          A block owns 32 units and keeps their recurrent weights on the chip, as float16.
//          Outside the products, warp w is sequence w of each tile, and a lane is a unit.
// Frame:   the team exchanges data once. Every thread calls `put` for its part, then `sent`;
//          after `await`, it can `get` any block's. Buffers alternate between frames. No block
//          runs two frames ahead, since it needs every other block's part of the frame between.
// Limit:   the latency of that exchange and of the chain of `mma`, once for each frame.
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

constexpr int BLOCKS = (HIDDEN + 63) / 64 * 2;
constexpr int THREADS = 256;
// A quick frame is shorter than a read from device memory, and repays unrolling the loop.
constexpr bool QUICK = TILES == 1 && CLUSTER;
constexpr int AHEAD = QUICK ? 4 : 2;  // By how many frames reads from global memory lead.

// A power of two that takes a warp's largest magnitude to between 2^14 and 2^15, the top of
// float16's range, and its inverse.
struct Scale {
  float up, down;
  INLINE Scale(float magnitude) {
    const unsigned bits = __reduce_max_sync(ALL_LANES, __float_as_uint(magnitude));
    const unsigned exponent = min(max(bits >> 23, 15u), 254u);
    up = __uint_as_float((268 - exponent) << 23), down = __uint_as_float((exponent - 14) << 23);
  }
};

// A block's part of h for one tile: Halves, and if h is not bounded, each sequence's Scale::down.
struct Slice {
  uint4 words[Cell::BOUNDED ? 32 : 40];
  INLINE uint4* word(int index) { return words + index; }
};

#if CLUSTER
#include "exchange_cluster.cuh"
#else
#include "exchange_grid.cuh"
#endif

// A thread's place in the batch and in the layer, for a walk forward in time or `backward`.
struct Seat {
  Packing packing;
  int warp, lane, block, unit, direction, frames;
  int group, rank;    // Its sequence in tile k has rank + 8k.
  int length[TILES];  // 0 for a sequence past the batch, and for a unit past HIDDEN.
  bool descending;

  INLINE Seat(const i64* table, i64 batch, i64 first_team, bool backward) : packing(table, batch) {
    warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    block = blockIdx.x % BLOCKS, unit = block * 32 + lane;
    const unsigned team = first_team + blockIdx.x / BLOCKS;
    direction = team % DIRECTIONS, group = team / DIRECTIONS;
    rank = group * 8 * TILES + warp;
    frames = packing.lengths[rank - warp];
    descending = (direction == 1) != backward;
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile)
      length[tile] =
          rank + 8 * tile < batch && unit < HIDDEN ? packing.lengths[rank + 8 * tile] : 0;
  }

  INLINE int frame(int step) const { return descending ? frames - 1 - step : step; }
  INLINE bool active(int step, int tile) const {
    return unsigned(frame(step)) < unsigned(length[tile]);
  }

  // The first row of a step's frame. Read it a step before it is needed.
  INLINE unsigned start(int step) const {
    return step < frames ? __ldg(reinterpret_cast<const unsigned*>(packing.starts + frame(step)))
                         : 0;
  }

  // This thread's element of vector k of a line of `vectors`, at the frame with that start.
  INLINE i64 at(unsigned start, int tile, int k = 0, int vectors = 1) const {
    const i64 line = (start + rank) * DIRECTIONS + direction;
    return line * (vectors * HIDDEN) + unit + (8 * tile * DIRECTIONS * vectors + k) * HIDDEN;
  }

  INLINE i64 state(int tile, i64 batch) const {
    return (direction * batch + packing.order[rank + 8 * tile]) * HIDDEN + unit;
  }
};

// Elements on their way from global memory: COUNT for each thread, tile and frame ahead. Copies
// take whole words, so a 16-bit element comes with its neighbour.
template <int COUNT> struct Feed {
  unsigned words[AHEAD][TILES][COUNT][THREADS];

  template <class T> INLINE void request(int step, int tile, int slot, const T* array, i64 index) {
    if (sizeof(T) == 2) index &= ~1LL;
    copy_async(&words[step % AHEAD][tile][slot][threadIdx.x],
               reinterpret_cast<const unsigned*>(array + index));
  }

  template <class T> INLINE float take(int step, int tile, int slot, const T*, i64 index) const {
    const unsigned* word = &words[step % AHEAD][tile][slot][threadIdx.x];
    return reinterpret_cast<const T*>(word)[sizeof(T) == 2 ? index & 1 : 0];
  }
};

// With one tile, a frame waits for a chain of `mma`, which is better cut in two.
using TileProduct = Product<TILES == 1 ? 2 : 1>;
