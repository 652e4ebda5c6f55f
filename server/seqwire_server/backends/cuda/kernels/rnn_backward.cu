// Every block multiplies its own units' gate gradients into a share of all of dh, and sends each
// block the part for its units. See rnn_team.cuh.
//
// So the gate gradients never leave the block, which can scale each sequence's to the top of
// float16's range: gradients of any size keep 11 bits, with no loss scaling.
constexpr bool BACKWARD = true;
#include "rnn_team.cuh"

constexpr int UNROLL = SHORT_FRAMES ? 2 : 1;
using Weights = WarpWeights<PEERS * GATES>;

enum Slot { DY = GATES, H_BEFORE, EXTRA = H_BEFORE + Cell::NEEDS_H };  // After the gates.
using Inputs = Prefetch<EXTRA, Cell::HAS_EXTRA>;

struct Shared {
  Scatter::Shared scatter;
  Halves scaled[2][STAGE_TILES][GATES];
  float unscale[2][STAGE_TILES][8];
  Weights::Parking parking[8];
  Inputs::Shared fetch;
};
extern "C" __device__ const int shared_bytes = sizeof(Shared);
#if !CLUSTER
extern "C" __device__ const int buffer_bytes = Scatter::BUFFER_BYTES;
#endif

// d_ih may be `gates`. ih_sums [groups * 8, DIRECTIONS, GATES * HIDDEN] gets partial sums of its
// rows. d_hh and hh_sums are written only if the cell has a SPLIT.
KERNEL void TEAM_DIMENSIONS __launch_bounds__(THREADS, 1)
    rnn_backward(const i64* table, i64 batch, i64 first_team, i64 stride, void* buffers,
                 const float* weight_hh, const Store* gates, const Store* h_before,
                 const float* extra, State* dh_ends, State* dc_ends, const Store* dy, Store* d_ih,
                 Store* d_hh, float* ih_sums, float* hh_sums, i64 begin, i64 end) {
  auto& shared = dynamic_shared<Shared>();
  const Role role(table, batch, first_team, stride, begin, end);

  Inputs fetch(shared.fetch, role);
#pragma unroll
  for (int k = 0; k < GATES; ++k) fetch.connect(k, gates, k, GATES);
  fetch.connect(DY, dy);
  if (Cell::NEEDS_H) fetch.connect(H_BEFORE, h_before);
  if (Cell::HAS_EXTRA) fetch.connect(EXTRA, extra);
  fetch.begin();

  Weights weights(shared.parking[role.warp]);
#pragma unroll
  for (int n = 0; n < PEERS * GATES; ++n) {
    Square square;
    square.load<HIDDEN, true>(weight_hh + (role.direction * GATES + n % GATES) * HIDDEN * HIDDEN,
                              peer(n / GATES) * 32, role.block * 32);
    weights.set(n, square);
  }

  float ih_sum[GATES] = {}, hh_sum[GATES] = {}, dh[TILES] = {}, dc[TILES] = {};
#pragma unroll
  for (int tile = 0; tile < TILES; ++tile) {
    if (!role.has_state(tile)) continue;
    dh[tile] = dh_ends[role.state(tile)];
    if (Cell::HAS_C) dc[tile] = dc_ends[role.state(tile)];
  }
  const auto sum_index = [&](int k) {
    const i64 line = (i64(role.group) * 8 + role.warp) * DIRECTIONS + role.direction;
    return (line * GATES + k) * HIDDEN + role.unit;
  };
#pragma unroll
  for (int k = 0; k < GATES; ++k) {
    if (!SLICED || begin == 0 || !role.has_unit()) break;
    ih_sum[k] = ih_sums[sum_index(k)];
    if (Cell::SPLIT >= 0) hh_sum[k] = hh_sums[sum_index(k)];
  }

  Scatter scatter(shared.scatter, role, buffers);
  const auto collect = [&](int step, int stage) {
    scatter.await(step, stage);
#pragma unroll
    for (int tile = stage * STAGE_TILES; tile < (stage + 1) * STAGE_TILES; ++tile)
      dh[tile] += scatter.total(step, tile);  // 0 for a sequence without that frame.
  };

  const ActiveTiles active_tiles(role);
  unsigned start = role.start(0);
#pragma unroll UNROLL
  for (int step = 0; step < role.frames; ++step) {
    unsigned next_start, start_ahead;
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) {
      const int first = stage * STAGE_TILES;
      Cell::Slopes slopes[STAGE_TILES];
      float from_y[STAGE_TILES], ih[STAGE_TILES][GATES], hh[STAGE_TILES][GATES];
      fetch.await();
#pragma unroll
      for (int b = 0; b < STAGE_TILES; ++b) {
        const int tile = first + b;
        const i64 index = role.at(start, tile);
        float gate[GATES];
#pragma unroll
        for (int k = 0; k < GATES; ++k)
          gate[k] = fetch.take(step, tile, k, gates + role.at(start, tile, k, GATES));
        slopes[b].prepare(gate, Cell::HAS_EXTRA ? fetch.take(step, tile, EXTRA, extra + index) : 0,
                          Cell::NEEDS_H ? fetch.take(step, tile, H_BEFORE, h_before + index) : 0);
        from_y[b] = fetch.take(step, tile, DY, dy + index);
      }
      if (step > 0) collect(step - 1, stage);
      if (stage == 0) next_start = role.start(step + 1), start_ahead = role.start(step + AHEAD);

      auto& scaled = shared.scaled[(step * STAGES + stage) % 2];
      auto& unscale = shared.unscale[(step * STAGES + stage) % 2];
#pragma unroll
      for (int b = 0; b < STAGE_TILES; ++b) {
        const int tile = first + b;
        const bool active = role.active(step, tile);
        float next_dh = dh[tile] + from_y[b], next_dc = dc[tile], largest = 0;
        slopes[b].backward(next_dh, next_dc, ih[b], hh[b]);
        if (active) dh[tile] = next_dh, dc[tile] = next_dc;
#pragma unroll
        for (int k = 0; k < GATES; ++k) {
          if (!active) hh[b][k] = 0;
          largest = fmaxf(largest, fabsf(hh[b][k]));
        }
        const Scale scale(largest);
#pragma unroll
        for (int k = 0; k < GATES; ++k)
          scaled[b][k].at[role.warp][role.lane] = Half(hh[b][k] * scale.up).bits;
        if (role.lane == 0) unscale[b][role.warp] = scale.down;
      }
      __syncthreads();

      // Reading everything first lets the products and the sends follow each other without a gap.
      uint4 inputs[STAGE_TILES][GATES];
      float2 factor[STAGE_TILES];
#pragma unroll
      for (int b = 0; b < STAGE_TILES; ++b) {
#pragma unroll
        for (int k = 0; k < GATES; ++k) inputs[b][k] = *scaled[b][k].word(role.lane);
        factor[b] = *reinterpret_cast<float2*>(&unscale[b][TileProduct::sequence(0)]);
      }
      const int tiles = active_tiles.count(step, stage);
#pragma unroll
      for (int count = STAGE_TILES; count > 0; --count) {  // So that the count is a constant.
        if (count != tiles) continue;
#pragma unroll
        for (int n = 0; n < PEERS; ++n) {
          if (!has_peer(n)) continue;
          TileProduct product[STAGE_TILES];
#pragma unroll
          for (int k = 0; k < GATES; ++k) {
            const Square square = weights.get(n * GATES + k);
#pragma unroll
            for (int b = 0; b < count; ++b) product[b].add(square, inputs[b][k]);
          }
#pragma unroll
          for (int b = 0; b < count; ++b) {
            scatter.put(step, first + b, n, 0, product[b].outputs(0, factor[b].x));
            scatter.put(step, first + b, n, 1, product[b].outputs(1, factor[b].y));
          }
        }
      }
      scatter.sent(step, stage);

      // The rest overlaps with the exchange.
#pragma unroll
      for (int b = 0; b < STAGE_TILES; ++b) {
        if (!role.active(step, first + b)) continue;
#pragma unroll
        for (int k = 0; k < GATES; ++k) {
          const i64 index = role.at(start, first + b, k, GATES);
          const float value = k == Cell::SPLIT ? ih[b][k] : hh[b][k];
          d_ih[index] = value, ih_sum[k] += value;
          if (Cell::SPLIT >= 0) d_hh[index] = hh[b][k], hh_sum[k] += hh[b][k];
        }
      }
      fetch.request(step + AHEAD, stage, start_ahead);
    }
    start = next_start;
  }
#pragma unroll
  for (int stage = 0; stage < STAGES; ++stage) {
    if (role.frames == 0) break;
    collect(role.frames - 1, stage);
  }

#pragma unroll
  for (int tile = 0; tile < TILES; ++tile) {
    if (!role.has_state(tile)) continue;
    dh_ends[role.state(tile)] = dh[tile];
    if (Cell::HAS_C) dc_ends[role.state(tile)] = dc[tile];
  }
#pragma unroll
  for (int k = 0; k < GATES; ++k) {
    if (!role.has_unit()) break;
    ih_sums[sum_index(k)] = ih_sum[k];
    if (Cell::SPLIT >= 0) hh_sums[sum_index(k)] = hh_sum[k];
  }
  scatter.close();
}
