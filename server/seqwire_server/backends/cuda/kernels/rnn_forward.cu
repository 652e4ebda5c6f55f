// Every block gathers all of h, and computes its own units' gates. See rnn_team.cuh.
constexpr bool BACKWARD = false;
#include "rnn_team.cuh"

constexpr int PARTS = Gather::PARTS, SOURCES = Gather::SOURCES, OWN_GATES = Gather::OWN_GATES;
constexpr int WORKERS = PARTS * GATES / OWN_GATES;  // Warps that multiply.
constexpr int UNROLL = SHORT_FRAMES && HIDDEN <= 256 ? 2 : 1;
using Weights = WarpWeights<OWN_GATES * SOURCES>;
using Inputs = Prefetch<GATES, 0>;

struct Shared {
  Gather::Shared gather;
  Floats sums[CLUSTER ? 2 : 1][STAGE_TILES][PARTS][GATES];
  Weights::Parking parking[WORKERS];
  Inputs::Shared fetch;
};
extern "C" __device__ const int shared_bytes = sizeof(Shared);
#if !CLUSTER
extern "C" __device__ const int buffer_bytes = Gather::BUFFER_BYTES;
#endif

KERNEL void TEAM_DIMENSIONS __launch_bounds__(THREADS, 1)
    rnn_forward(const i64* table, i64 batch, i64 first_team, i64 stride, void* buffers,
                const float* weight_hh, const float* bias_ih, const float* bias_hh, Store* gates,
                Store* h_before, float* extra, State* h_ends, State* c_ends, Store* y, i64 begin,
                i64 end) {
  auto& shared = dynamic_shared<Shared>();
  const Role role(table, batch, first_team, stride, begin, end);
  if (role.frames == 0) return;

  Inputs fetch(shared.fetch, role);
#pragma unroll
  for (int k = 0; k < GATES; ++k) fetch.connect(k, gates, k, GATES);
  fetch.begin();

  const bool works = WORKERS == 8 || role.warp < WORKERS;
  Weights weights(shared.parking[role.warp % WORKERS]);
  weight_hh += (role.direction * GATES + Gather::first_gate()) * HIDDEN * HIDDEN;
#pragma unroll
  for (int n = 0; n < SOURCES * OWN_GATES; ++n) {
    Square square;
    square.load<HIDDEN, false>(weight_hh + n % OWN_GATES * HIDDEN * HIDDEN, role.block * 32,
                               Gather::source(n / OWN_GATES) * 32);
    if (works || n < Weights::HELD) weights.set(n, square);
  }

  float bias[GATES] = {}, split_bias = 0, h[TILES] = {}, c[TILES] = {};
#pragma unroll
  for (int k = 0; k < GATES; ++k) {
    if (!role.has_unit()) break;
    const int index = (role.direction * GATES + k) * HIDDEN + role.unit;
    bias[k] = bias_at(bias_ih, index);
    (k == Cell::SPLIT ? split_bias : bias[k]) += bias_at(bias_hh, index);
  }
#pragma unroll
  for (int tile = 0; tile < TILES; ++tile) {
    if (!role.has_state(tile)) continue;
    h[tile] = h_ends[role.state(tile)];
    if (Cell::HAS_C) c[tile] = c_ends[role.state(tile)];
  }

  Gather gather(shared.gather, role, buffers);
  const auto publish = [&](int step, int stage) {
#pragma unroll
    for (int tile = stage * STAGE_TILES; tile < (stage + 1) * STAGE_TILES; ++tile) {
      float value = h[tile];
      if (!Cell::BOUNDED) {
        const Scale scale(fabsf(value), Gather::TOP);
        value *= scale.up;
        gather.put_scale(step, tile, scale.down);
      }
      gather.put(step, tile, value);
    }
    gather.sent(step, stage);
  };
#pragma unroll
  for (int stage = 0; stage < STAGES; ++stage) publish(0, stage);

  const ActiveTiles active_tiles(role);
  unsigned start = role.start(0);
#pragma unroll UNROLL
  for (int step = 0; step < role.frames; ++step) {
    const unsigned next_start = role.start(step + 1), start_ahead = role.start(step + AHEAD);
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) {
      const int first = stage * STAGE_TILES;
      float gate[STAGE_TILES][GATES], kept[STAGE_TILES], before[STAGE_TILES];
      fetch.await();
#pragma unroll
      for (int b = 0; b < STAGE_TILES; ++b) {
        const int tile = first + b;
#pragma unroll
        for (int k = 0; k < GATES; ++k)
          gate[b][k] = bias[k] + fetch.take(step, tile, k, gates + role.at(start, tile, k, GATES));
        before[b] = h[tile];
        if (!CLUSTER && h_before && role.active(step, tile))
          h_before[role.at(start, tile)] = h[tile];
      }

      if (!CLUSTER) __syncthreads();  // The last sums have been read.
      gather.await(step, stage);
      auto& sums = shared.sums[CLUSTER ? (step * STAGES + stage) % 2 : 0];
      const int tiles = works ? active_tiles.count(step, stage) : 0;
#pragma unroll
      for (int count = STAGE_TILES; count > 0; --count) {  // So that the count is a constant.
        if (count != tiles) continue;
#pragma unroll
        for (int k = 0; k < OWN_GATES; ++k) {
          TileProduct product[STAGE_TILES];
#pragma unroll
          for (int n = 0; n < SOURCES; ++n) {
            const Square square = weights.get(n * OWN_GATES + k);
#pragma unroll
            for (int b = 0; b < count; ++b) {
              const uint4 inputs = gather.get(step, first + b, n);
              const auto down = [&](int which) { return gather.down(step, first + b, n, which); };
              if (Cell::BOUNDED) product[b].add(square, inputs);
              else product[b].add_scaled(square, inputs, down(0), down(1));
            }
          }
#pragma unroll
          for (int n = 0; n < 2 * count; ++n) {
            Floats& sum = sums[n / 2][Gather::part()][Gather::first_gate() + k];
            *TileProduct::place(sum, n % 2) = product[n / 2].outputs(n % 2);
          }
        }
      }
      __syncthreads();

      if (CLUSTER || role.alive(step, role.length[first])) {
#pragma unroll
        for (int b = 0; b < STAGE_TILES; ++b) {
          const int tile = first + b;
          float recurrent[GATES], next_h = h[tile], next_c = c[tile];
#pragma unroll
          for (int k = 0; k < GATES; ++k) {
            const auto part = [&](int n) { return sums[b][n][k].at(role.warp, role.lane); };
            recurrent[k] = part(0) + part(1);
#pragma unroll
            for (int n = 2; n < PARTS; n += 2) recurrent[k] += part(n) + part(n + 1);
            if (k == Cell::SPLIT) recurrent[k] += split_bias;
          }
          kept[b] = Cell::forward(gate[b], recurrent, next_h, next_c);
          if (role.active(step, tile)) h[tile] = next_h, c[tile] = next_c;
        }
      }
      if (step + 1 < role.frames) publish(step + 1, stage);

      // The rest overlaps with the exchange.
#pragma unroll
      for (int b = 0; b < STAGE_TILES; ++b) {
        const int tile = first + b;
        if (!role.active(step, tile)) continue;
        y[role.at(start, tile)] = h[tile];
        if (!h_before) continue;
        if (CLUSTER) h_before[role.at(start, tile)] = before[b];
        if (Cell::HAS_EXTRA) extra[role.at(start, tile)] = kept[b];
#pragma unroll
        for (int k = 0; k < GATES; ++k) gates[role.at(start, tile, k, GATES)] = gate[b][k];
      }
      fetch.request(step + AHEAD, stage, start_ahead);
    }
    start = next_start;
  }

#pragma unroll
  for (int tile = 0; tile < TILES; ++tile) {
    if (!role.has_state(tile)) continue;
    h_ends[role.state(tile)] = h[tile];
    if (Cell::HAS_C) c_ends[role.state(tile)] = c[tile];
  }
  gather.close();
}
