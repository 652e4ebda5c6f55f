// A layer's whole recurrence in IEEE arithmetic, for any size and any GPU. The arguments are
// those of `Recurrence` in backends/rnn/products.py; a line is a row's entry for one direction.
//
// Launch:  a block of (UNITS, 4) threads for each direction of each GROUP of sequences. Thread
//          (x, y) multiplies for gate y of units x, x + UNITS, ..., then updates sequence y.
// Memory:  the states stay in global memory, where the next slice finds them. Blocks share nothing.
// Limit:   each block reads all the recurrent weights, from L2 at best, at every frame.
#include "packing.cuh"

INLINE Real sigmoid(Real x) { return 1 / (1 + exp(-x)); }
INLINE Real cell_tanh(Real x) { return tanh(x); }

#include "cells.cuh"

constexpr int UNITS = 256, GROUP = 4;

// A matrix of `inputs` rows and `outputs` columns for each of several `parts`.
struct Matrices {
  const Real* first;
  i64 parts, inputs, outputs;
};

// Where a block is in its sequences.
struct Walk {
  Packing packing;
  i64 directions, direction, first_rank, frames;
  i64 state;       // The line of this thread's sequence in h and c.
  i64 first_line;  // Of the group at this frame,
  i64 line;        // and of this thread's sequence.
  int alive;       // How many of the group's sequences have this frame. They are its first ones.

  INLINE Walk(const i64* table, i64 batch, i64 directions)
      : packing(table, batch), directions(directions) {
    direction = blockIdx.x % directions, first_rank = blockIdx.x / directions * GROUP;
    frames = packing.lengths[first_rank];
    state = direction * batch + packing.order[min(first_rank + threadIdx.y, batch - 1)];
  }

  INLINE void go_to(i64 t) {
    first_line = (packing.starts[t] + first_rank) * directions + direction;
    line = first_line + threadIdx.y * directions;
    alive = min(packing.starts[t + 1] - packing.starts[t] - first_rank, i64(GROUP));
  }

  // Calls work(unit) for this thread's units, if its sequence has this frame.
  template <class Work> INLINE void each(i64 units, Work work) const {
    if (int(threadIdx.y) < alive)
      for (i64 unit = threadIdx.x; unit < units; unit += UNITS) work(unit);
  }

  // Multiplies each living sequence's line of `vectors` by the matrices, and calls
  // finish(unit, sums by part) as `each` would. If `by_part`, a line has a vector for each part.
  template <class Finish>
  INLINE void multiply(Matrices matrices, const Real* vectors, bool by_part, Finish finish) const {
    const i64 part = threadIdx.y, inputs = matrices.inputs, outputs = matrices.outputs;
    const i64 width = by_part ? matrices.parts * inputs : inputs;
    const Real* matrix = matrices.first + (direction * matrices.parts + part) * inputs * outputs;
    vectors += first_line * width + (by_part ? part * inputs : 0);
    for (i64 first = 0; first < outputs; first += UNITS) {
      const i64 unit = first + threadIdx.x;
      Real sum[GROUP] = {};
      __syncthreads();
      if (unit < outputs && part < matrices.parts)
#pragma unroll 8
        for (i64 k = 0; k < inputs; ++k) {
          const Real weight = __ldg(matrix + k * outputs + unit);
#pragma unroll
          for (int s = 0; s < GROUP; ++s)
            if (s < alive) sum[s] += weight * vectors[s * directions * width + k];
        }
#pragma unroll
      for (int s = 0; s < GROUP; ++s) sums(part, s) = sum[s];
      __syncthreads();
      const Real own[4] = {sums(0, part), sums(1, part), sums(2, part), sums(3, part)};
      if (unit < outputs && part < alive) finish(unit, own);
    }
  }

  static INLINE Real& sums(int part, int sequence) {
    __shared__ Real table[4][GROUP][UNITS];
    return table[part][sequence][threadIdx.x];
  }
};

// Each gate's weights, and the projection's, come transposed. h_before, and with a projection
// `unprojected`, must be given in inference too.
KERNEL void __launch_bounds__(UNITS * 4)
    rnn_forward(const i64* table, i64 batch, i64 directions, i64 hidden, i64 size,
                const Real* weight_hh, const Real* bias_ih, const Real* bias_hh,
                const Real* weight_hr, Real* gates, Real* h_before, Real* extra, Real* unprojected,
                Real* h, Real* c, Real* y, i64 begin, i64 end) {
  Walk walk(table, batch, directions);
  h += walk.state * size;
  const auto output = [&](i64 unit, Real value) { y[walk.line * size + unit] = h[unit] = value; };

  for (i64 step = begin; step < min(walk.frames, end); ++step) {
    walk.go_to(walk.direction ? walk.frames - 1 - step : step);
    walk.each(size, [&](i64 unit) { h_before[walk.line * size + unit] = h[unit]; });
    walk.multiply(
        {weight_hh, GATES, size, hidden}, h_before, false, [&](i64 unit, const Real* sum) {
          Real gate[GATES], recurrent[GATES], *stored = gates + walk.line * GATES * hidden + unit;
#pragma unroll
          for (int k = 0; k < GATES; ++k) {
            const i64 index = (walk.direction * GATES + k) * hidden + unit;
            gate[k] = stored[k * hidden] + bias_at(bias_ih, index);
            recurrent[k] = sum[k] + bias_at(bias_hh, index);
          }
          Real next = Cell::NEEDS_H ? h[unit] : 0, none = 0;
          const Real kept =
              Cell::forward(gate, recurrent, next, c ? c[walk.state * hidden + unit] : none);
#pragma unroll
          for (int k = 0; k < GATES; ++k) stored[k * hidden] = gate[k];
          if (extra) extra[walk.line * hidden + unit] = kept;
          if (weight_hr) unprojected[walk.line * hidden + unit] = next;
          else output(unit, next);
        });
    if (weight_hr)
      walk.multiply({weight_hr, 1, hidden, size}, unprojected, false,
                    [&](i64 unit, const Real* sum) { output(unit, sum[0]); });
  }
}

KERNEL void __launch_bounds__(UNITS * 4)
    rnn_backward(const i64* table, i64 batch, i64 directions, i64 hidden, i64 size,
                 const Real* weight_hh, const Real* weight_hr, const Real* gates,
                 const Real* h_before, const Real* extra, Real* dh, Real* dc, const Real* dy,
                 Real* d_ih, Real* d_hh, Real* d_hr, i64 begin, i64 end) {
  Walk walk(table, batch, directions);
  dh += walk.state * size;
  // Returns the part of dh that bypasses the recurrent weights.
  const auto through_cell = [&](i64 unit, Real upstream) {
    const i64 first = walk.line * GATES * hidden + unit, index = walk.line * hidden + unit;
    Real gate[GATES], ih[GATES], hh[GATES], none = 0;
#pragma unroll
    for (int k = 0; k < GATES; ++k) gate[k] = gates[first + k * hidden];
    Cell::Slopes slopes;
    slopes.prepare(gate, extra ? extra[index] : 0, Cell::NEEDS_H ? h_before[index] : 0);
    slopes.backward(upstream, dc ? dc[walk.state * hidden + unit] : none, ih, hh);
#pragma unroll
    for (int k = 0; k < GATES; ++k)
      d_ih[first + k * hidden] = ih[k], d_hh[first + k * hidden] = hh[k];
    return upstream;
  };

  for (i64 step = begin; step < min(walk.frames, end); ++step) {
    walk.go_to(walk.direction ? step : walk.frames - 1 - step);
    walk.each(size, [&](i64 unit) {
      const Real upstream = dh[unit] + dy[walk.line * size + unit];
      if (weight_hr) d_hr[walk.line * size + unit] = upstream, dh[unit] = 0;
      else dh[unit] = through_cell(unit, upstream);
    });
    if (weight_hr)
      walk.multiply({weight_hr, 1, size, hidden}, d_hr, false,
                    [&](i64 unit, const Real* sum) { through_cell(unit, sum[0]); });
    walk.multiply({weight_hh, GATES, hidden, size}, d_hh, true, [&](i64 unit, const Real* sum) {
      dh[unit] += sum[0] + sum[1] + sum[2] + sum[3];
    });
  }
}
