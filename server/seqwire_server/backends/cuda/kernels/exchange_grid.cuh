// A team of ordinary blocks (sm_80 and later), which exchange data through global memory (L2).
// exchange_cluster.cuh has the same interface, which rnn_team.cuh describes.
//
// Each word of 16 bytes has a bit that tells it from the one of two frames before, and its reader
// polls the word itself. So no fence or counter is needed, and only the sequences that have a frame
// send anything.
//
// Needs:   zeros in `buffers`, which has BUFFER_BYTES for each team of the launch.
//          And a cooperative launch. The driver then starts all blocks together or none, however
//          the GPU is shared, so none can wait for one that is not there.
#pragma once

#define TEAM_DIMENSIONS

// Reads words[n] from place(n) until its bit BIT is tag(n). It gives zeros where that is NONE.
constexpr unsigned NONE = 2;
template <int BIT, int COUNT, class Place, class Tag>
INLINE void poll(uint4 (&words)[COUNT], Place place, Tag tag) {
  const auto stale = [&](int n) { return (words[n].x ^ tag(n) << BIT) & 1 << BIT; };
#pragma unroll
  for (int n = 0; n < COUNT; ++n) {
    words[n] = {0, 0, 0, 0};
    load_word(words[n], place(n), tag(n) != NONE);
  }
  for (;;) {
    unsigned missing = 0;
#pragma unroll
    for (int n = 0; n < COUNT; ++n) missing |= stale(n);
    if (!__any_sync(ALL_LANES, missing)) break;
#pragma unroll
    for (int n = 0; n < COUNT; ++n) load_word(words[n], place(n), stale(n));
  }
}

template <class Buffers> struct Exchange {
  static constexpr int BUFFER_BYTES = sizeof(Buffers);
  struct Shared {};
  const Role& role;
  Buffers& buffer;

  INLINE Exchange(const Role& role, void* buffers)
      : role(role), buffer(static_cast<Buffers*>(buffers)[blockIdx.x / BLOCKS]) {}

  // Of a sequence of that length: 1, 1, 0, 0, 1, ... over its steps, so each buffer's alternate.
  INLINE unsigned tag(int step, int length) const {
    return role.alive(step, length) ? ~role.age(step, length) >> 1 & 1 : NONE;
  }
  INLINE void sent(int, int) {}
  INLINE void close() {}
};

// A warp takes all gates and an eighth of h, which goes straight to its registers. An h that is not
// bounded is scaled to below 2.
//
// In a float16 below 2, the exponent's top bit is 0. In a word's first number that bit holds the
// tag. In its second it is the flag MOVED: one of the two is larger after all, as an initial h may
// be, and both have their exponent's top bit stored in their mantissa's lowest.
struct Gather : Exchange<Slice[2][TILES][BLOCKS]> {
  static constexpr int PARTS = 8, SOURCES = PEERS, OWN_GATES = GATES, TOP = 0;
  static constexpr int KINDS = Cell::BOUNDED ? 1 : 2;  // Of words: h, and its scale.
  static constexpr unsigned TOPS = 0x40004000, LOWS = 0x00010001, TAG = 1 << 14, MOVED = 1 << 30;
  int length[TILES];  // Of the sequences that this lane reads.
  uint4 words[STAGE_TILES * SOURCES * KINDS];

  INLINE Gather(Shared&, const Role& role, void* buffers) : Exchange(role, buffers) {
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) length[tile] = role.length_of(tile, role.lane / 4);
  }
  static INLINE int part() { return threadIdx.x / 32; }
  static INLINE int first_gate() { return 0; }
  static INLINE int source(int n) { return peer(n); }

  INLINE void put(int step, int tile, float value) {
    send_word(step, tile, role.warp * 4 + role.lane % 4, Slice::pack(value), role.lane < 4);
  }
  INLINE void put_scale(int step, int tile, float down) {
    send_word(step, tile, 32 + role.warp, {0, __float_as_uint(down), 0, 0}, role.lane == 0);
  }

  INLINE void send_word(int step, int tile, int word, uint4 data, bool wanted) {
    const unsigned tops = data.x & TOPS, own_tag = tag(step, role.length[tile]);
    if (tops) data.x = (data.x & ~(TOPS | LOWS)) | tops >> 14 | MOVED;
    data.x |= own_tag * TAG;
    uint4* place = buffer[step % 2][tile][role.block].word(word);
    store_word(place, data, wanted && own_tag != NONE);
  }

  INLINE void await(int step, int stage) {
    const auto tile = [&](int k) { return stage * STAGE_TILES + k / KINDS / SOURCES; };
    Slice* slices = buffer[step % 2][0] + role.warp;
    const auto place = [&](int k) {
      const uint4* first = slices->word(k % KINDS ? 32 + role.lane / 4 : role.lane);
      return first + (tile(k) * BLOCKS + k / KINDS % SOURCES * 8) * (sizeof(Slice) / 16);
    };
    poll<14>(words, place, [&](int k) {
      return has_peer(k / KINDS % SOURCES) ? tag(step, length[tile(k)]) : NONE;
    });
#pragma unroll
    for (int k = 0; k < STAGE_TILES * SOURCES; ++k) {
      unsigned& x = words[k * KINDS].x;
      x = x & MOVED ? (x & ~(TOPS | LOWS)) | (x & LOWS) << 14 : x & ~TAG;
    }
  }

  INLINE uint4 get(int, int tile, int n) {
    return words[(tile % STAGE_TILES * SOURCES + n) * KINDS];
  }
  INLINE float down(int, int tile, int n, int which) {
    const unsigned bits = words[(tile % STAGE_TILES * SOURCES + n + 1) * KINDS - 1].y;
    return __uint_as_float(__shfl_sync(ALL_LANES, bits, 4 * Product<1>::sequence(which)));
  }
};

// Shares lie by receiver, tile, sequence and sender. The tag takes the lowest bit of a float32.
struct Scatter : Exchange<uint4[2][BLOCKS][TILES][8][BLOCKS][8]> {
  static constexpr int WORDS = (BLOCKS + 3) / 4;  // Each eight lanes read every fourth sender.
  int length[TILES][2];                           // Of the sequences that this lane sends.

  INLINE Scatter(Shared&, const Role& role, void* buffers) : Exchange(role, buffers) {
#pragma unroll
    for (int k = 0; k < 2 * TILES; ++k)
      length[k / 2][k % 2] = role.length_of(k / 2, Product<1>::sequence(k % 2));
  }

  INLINE void put(int step, int tile, int n, int which, uint4 data) {
    const unsigned own_tag = tag(step, length[tile][which]);
    data.x = (data.x & ~1) | own_tag;
    auto& shares = buffer[step % 2][role.warp][0][Product<1>::sequence(0)];
    uint4* first = &shares[role.block][role.lane / 4];
    store_word(first + ((8 * n * TILES + tile) * 8 + which) * BLOCKS * 8, data, own_tag != NONE);
  }

  // `total` waits for one tile at a time, since a stage's words would crowd the registers.
  INLINE void await(int, int) {}

  INLINE float total(int step, int tile) {
    uint4 words[WORDS];
    const uint4* first = buffer[step % 2][role.block][0][role.warp][0] + role.lane;
    const auto place = [&](int n) { return first + tile * 64 * BLOCKS + n * 32; };
    poll<0>(words, place, [&](int n) {
      const bool has_sender = 4 * n + 4 <= BLOCKS || role.lane < 16;
      return has_sender ? tag(step, role.length[tile]) : NONE;
    });

    float sum[4];
#pragma unroll
    for (int n = 0; n < WORDS; ++n) {
      const unsigned bits[4] = {words[n].x & ~1, words[n].y, words[n].z, words[n].w};
#pragma unroll
      for (int k = 0; k < 4; ++k)
        sum[k] = n ? sum[k] + __uint_as_float(bits[k]) : __uint_as_float(bits[k]);
    }
    // Lanes `apart` add up their values: the lower one keeps the first, the upper one the second.
    const auto fold = [&](float first, float second, int apart) {
      const bool upper = role.lane & apart;
      return (upper ? second : first) + __shfl_xor_sync(ALL_LANES, upper ? first : second, apart);
    };
    const float own = fold(fold(sum[0], sum[2], 16), fold(sum[1], sum[3], 16), 8);
    return __shfl_sync(ALL_LANES, own, role.lane % 4 * 8 + role.lane / 4);
  }
};
