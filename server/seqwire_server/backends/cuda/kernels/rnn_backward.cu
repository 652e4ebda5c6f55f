// Every block multiplies its own units' gate gradients into a share of all of dh, and sends each
// block the part for its units. See rnn_team.cuh.
//
// So the gate gradients never leave the block, which can scale each sequence's to the top of
// float16's range: gradients of any size keep 11 bits, with no loss scaling.
constexpr bool BACKWARD = true;
#include "rnn_team.cuh"

constexpr int UNROLL = QUICK ? 2 : 1;
using Weights = WarpWeights<PEERS * GATES>;

enum Slot { DY = GATES, H_BEFORE, EXTRA = H_BEFORE + Cell::NEEDS_H };  // After the gates.
using Inputs = Feed<EXTRA, Cell::HAS_EXTRA>;

struct Shared {
  Scatter::Shared scatter;
  Halves scaled[2][BUNDLE][GATES];
  float unscale[2][BUNDLE][8];
  Weights::Parking parking[8];
  Inputs::Shared feed;
};
extern "C" __device__ const int shared_bytes = sizeof(Shared);
#if !CLUSTER
extern "C" __device__ const int meeting_bytes = Scatter::MEETING_BYTES;
#endif

// d_ih may be `gates`. ih_sums [groups * 8, DIRECTIONS, GATES * HIDDEN] gets partial sums of its
// rows. d_hh and hh_sums are written only if the cell has a SPLIT.
KERNEL void TEAM_DIMENSIONS __launch_bounds__(THREADS, 1)
    rnn_backward(const i64* table, i64 batch, i64 first_team, i64 spread, void* meetings,
                 const float* weight_hh, const Store* gates, const Store* h_before,
                 const float* extra, Store* dh_ends, Store* dc_ends, const Store* dy, Store* d_ih,
                 Store* d_hh, float* ih_sums, float* hh_sums) {
  auto& shared = dynamic_shared<Shared>();
  const Seat seat(table, batch, first_team, spread);

  Inputs feed(shared.feed, seat);
#pragma unroll
  for (int k = 0; k < GATES; ++k) feed.connect(k, gates, k, GATES);
  feed.connect(DY, dy);
  if (Cell::NEEDS_H) feed.connect(H_BEFORE, h_before);
  if (Cell::HAS_EXTRA) feed.connect(EXTRA, extra);
  feed.begin();

  Weights weights(shared.parking[seat.warp]);
#pragma unroll
  for (int n = 0; n < PEERS * GATES; ++n) {
    Square square;
    square.load<HIDDEN, true>(weight_hh + (seat.direction * GATES + n % GATES) * HIDDEN * HIDDEN,
                              peer(n / GATES) * 32, seat.block * 32);
    weights.set(n, square);
  }

  float ih_sum[GATES] = {}, hh_sum[GATES] = {}, dh[TILES] = {}, dc[TILES] = {};
#pragma unroll
  for (int tile = 0; tile < TILES; ++tile) {
    if (!seat.has_state(tile)) continue;
    dh[tile] = dh_ends[seat.state(tile)];
    if (Cell::HAS_C) dc[tile] = dc_ends[seat.state(tile)];
  }

  Scatter scatter(shared.scatter, seat, meetings);
  const auto collect = [&](int step, int turn) {
    scatter.await(step, turn);
#pragma unroll
    for (int tile = turn * BUNDLE; tile < (turn + 1) * BUNDLE; ++tile)
      dh[tile] += scatter.total(step, tile);  // 0 for a sequence without that frame.
  };

  const Census census(seat);
  unsigned start = seat.start(0);
#pragma unroll UNROLL
  for (int step = 0; step < seat.frames; ++step) {
    unsigned next_start, start_ahead;
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      const int first = turn * BUNDLE;
      Cell::Slopes slopes[BUNDLE];
      float from_y[BUNDLE], ih[BUNDLE][GATES], hh[BUNDLE][GATES];
      feed.await();
#pragma unroll
      for (int b = 0; b < BUNDLE; ++b) {
        const int tile = first + b;
        const i64 index = seat.at(start, tile);
        float gate[GATES];
#pragma unroll
        for (int k = 0; k < GATES; ++k)
          gate[k] = feed.take(step, tile, k, gates + seat.at(start, tile, k, GATES));
        slopes[b].prepare(gate, Cell::HAS_EXTRA ? feed.take(step, tile, EXTRA, extra + index) : 0,
                          Cell::NEEDS_H ? feed.take(step, tile, H_BEFORE, h_before + index) : 0);
        from_y[b] = feed.take(step, tile, DY, dy + index);
      }
      if (step > 0) collect(step - 1, turn);
      if (turn == 0) next_start = seat.start(step + 1), start_ahead = seat.start(step + AHEAD);

      auto& scaled = shared.scaled[(step * TURNS + turn) % 2];
      auto& unscale = shared.unscale[(step * TURNS + turn) % 2];
#pragma unroll
      for (int b = 0; b < BUNDLE; ++b) {
        const int tile = first + b;
        const bool active = seat.active(step, tile);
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
          scaled[b][k].at[seat.warp][seat.lane] = Half(hh[b][k] * scale.up).bits;
        if (seat.lane == 0) unscale[b][seat.warp] = scale.down;
      }
      __syncthreads();

      // Reading everything first lets the products and the sends follow each other without a gap.
      uint4 inputs[BUNDLE][GATES];
      float2 factor[BUNDLE];
#pragma unroll
      for (int b = 0; b < BUNDLE; ++b) {
#pragma unroll
        for (int k = 0; k < GATES; ++k) inputs[b][k] = *scaled[b][k].word(seat.lane);
        factor[b] = *reinterpret_cast<float2*>(&unscale[b][TileProduct::sequence(0)]);
      }
      const int tiles = census.tiles(step, turn);
#pragma unroll
      for (int count = BUNDLE; count > 0; --count) {  // So that the count is a constant.
        if (count != tiles) continue;
#pragma unroll
        for (int n = 0; n < PEERS; ++n) {
          if (!has_peer(n)) continue;
          TileProduct product[BUNDLE];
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
      scatter.sent(step, turn);

      // The rest overlaps with the exchange.
#pragma unroll
      for (int b = 0; b < BUNDLE; ++b) {
        if (!seat.active(step, first + b)) continue;
#pragma unroll
        for (int k = 0; k < GATES; ++k) {
          const i64 index = seat.at(start, first + b, k, GATES);
          const float value = k == Cell::SPLIT ? ih[b][k] : hh[b][k];
          d_ih[index] = value, ih_sum[k] += value;
          if (Cell::SPLIT >= 0) d_hh[index] = hh[b][k], hh_sum[k] += hh[b][k];
        }
      }
      feed.request(step + AHEAD, turn, start_ahead);
    }
    start = next_start;
  }
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    if (seat.frames == 0) break;
    collect(seat.frames - 1, turn);
  }

#pragma unroll
  for (int tile = 0; tile < TILES; ++tile) {
    if (!seat.has_state(tile)) continue;
    dh_ends[seat.state(tile)] = dh[tile];
    if (Cell::HAS_C) dc_ends[seat.state(tile)] = dc[tile];
  }
  const i64 line = (i64(seat.group) * 8 + seat.warp) * DIRECTIONS + seat.direction;
#pragma unroll
  for (int k = 0; k < GATES; ++k) {
    if (!seat.has_unit()) break;
    ih_sums[(line * GATES + k) * HIDDEN + seat.unit] = ih_sum[k];
    if (Cell::SPLIT >= 0) hh_sums[(line * GATES + k) * HIDDEN + seat.unit] = hh_sum[k];
  }
  scatter.close();
}
