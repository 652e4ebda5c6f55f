// A team that is a thread-block cluster (sm_90). Its blocks write straight into each other's
// shared memory, and the hardware runs them together, so none can wait for one that is not there.
// exchange_grid.cuh has the same interface, which rnn_team.cuh describes.
#pragma once
#include "hopper.cuh"

#define TEAM_DIMENSIONS __cluster_dims__(BLOCKS, 1, 1)

template <class Piece> struct Exchange {
  struct Shared {
    Piece inbox[2][STAGES][BLOCKS][STAGE_TILES];
    Mailbox mailbox[2][STAGES];
  };
  Shared& shared;

  INLINE Exchange(Shared& shared, const Role&, void*) : shared(shared) {
    if (threadIdx.x < 2 * STAGES) shared.mailbox[threadIdx.x % 2][threadIdx.x / 2].open();
    cluster_sync();
  }
  INLINE Piece& from(int block, int step, int tile) {
    return shared.inbox[step % 2][tile / STAGE_TILES][block][tile % STAGE_TILES];
  }
  INLINE Mailbox* mailbox(int step, int stage) { return &shared.mailbox[step % 2][stage]; }
  INLINE void sent(int step, int stage) {
    if (threadIdx.x == 0) mailbox(step, stage)->expect(sizeof(shared.inbox[0][0]));
  }
  INLINE void await(int step, int stage) { mailbox(step, stage)->await(step / 2); }
  INLINE void close() { cluster_sync(); }  // No block leaves while its data may be in flight.
};

// Of the product, a warp takes OWN_GATES gates and one of PARTS parts of h, which comes from
// SOURCES blocks: here one gate and half of h. TOP is for `Scale`.
struct Gather : Exchange<Slice> {
  static constexpr int PARTS = 2, SOURCES = BLOCKS / 2, OWN_GATES = 1, TOP = 14;
  // With this much to send, a bulk copy repays the barrier that it needs.
  static constexpr bool COPIED = BLOCKS * STAGE_TILES >= 16;
  using Exchange::Exchange;

  static INLINE int part() { return threadIdx.x / 32 / GATES; }
  static INLINE int first_gate() { return threadIdx.x / 32 % GATES; }
  static INLINE int source(int n) { return part() * SOURCES + n; }

  INLINE void put(int step, int tile, float value) {
    Slice& own = from(blockIdx.x % BLOCKS, step, tile);
    if (COPIED) reinterpret_cast<Half*>(own.word(0))[threadIdx.x] = value;
    else send_word(step, tile, threadIdx.x / 32 * 4 + threadIdx.x % 4, Slice::pack(value));
  }
  INLINE void put_scale(int step, int tile, float down) {
    const int word = 32 + threadIdx.x / 32;
    if (COPIED) from(blockIdx.x % BLOCKS, step, tile).word(word)->y = __float_as_uint(down);
    else if (threadIdx.x % 4 == 0) send_word(step, tile, word, {0, __float_as_uint(down), 0, 0});
  }

  // Each four lanes serve every eighth block.
  INLINE void send_word(int step, int tile, int word, uint4 data) {
    uint4* place = from(blockIdx.x % BLOCKS, step, tile).word(word);
#pragma unroll
    for (int first = 0; first < BLOCKS; first += 8)
      if (const int block = first + threadIdx.x % 32 / 4; block < BLOCKS)
        send(block, place, data, mailbox(step, tile / STAGE_TILES));
  }

  INLINE void sent(int step, int stage) {
    if (!COPIED) return Exchange::sent(step, stage);
    constexpr int BYTES = STAGE_TILES * sizeof(Slice);
    fence_for_copies();
    __syncthreads();
    const int own = blockIdx.x % BLOCKS, block = peer(threadIdx.x % 32);
    if (block == own) mailbox(step, stage)->expect((BLOCKS - 1) * BYTES);
    else if (block < BLOCKS)
      send_copy(block, &from(own, step, stage * STAGE_TILES), BYTES, mailbox(step, stage));
  }

  INLINE uint4 get(int step, int tile, int n) {
    return *from(source(n), step, tile).word(threadIdx.x % 32);
  }
  INLINE float down(int step, int tile, int n, int which) {
    return __uint_as_float(from(source(n), step, tile).word(32 + Product<1>::sequence(which))->y);
  }
};

struct Scatter : Exchange<Floats> {
  using Exchange::Exchange;

  // For the warp's nth peer.
  INLINE void put(int step, int tile, int n, int which, uint4 data) {
    uint4* place = Product<1>::place(from(blockIdx.x % BLOCKS, step, tile), which);
    send(peer(n), place, data, mailbox(step, tile / STAGE_TILES));
  }
  // Of all blocks' shares for this thread's sequence and unit.
  INLINE float total(int step, int tile) {
    float sum[2] = {};
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block)
      sum[block % 2] += from(block, step, tile).at(threadIdx.x / 32, threadIdx.x % 32);
    return sum[0] + sum[1];
  }
};
