// Moves values between packed rows [R, D, width] and states [D, batch, width], for projection.py.
// With `backward`, each direction takes its frames in the opposite order.
//
// Launch:  a grid of (batch, directions, any number), with blocks of any size.
// Limit:   bandwidth.
#include "halves.cuh"
#include "packing.cuh"

// One sequence in one direction.
struct Sequence : Packing {
  i64 length, width, state;
  bool reversed;

  INLINE Sequence(const i64* table, i64 width, bool backward)
      : Packing(table, gridDim.x),
        length(lengths[blockIdx.x]),
        width(width),
        state((i64(blockIdx.y) * gridDim.x + order[blockIdx.x]) * width),
        reversed(backward != bool(blockIdx.y)) {}

  INLINE i64 row(i64 step) const {
    const i64 t = reversed ? length - 1 - step : step;
    return ((starts[t] + blockIdx.x) * gridDim.y + blockIdx.y) * width;
  }
};

KERNEL void add_to_first(const i64* table, i64 width, i64 backward, const Store* states,
                         Store* rows) {
  const Sequence own(table, width, backward);
  if (own.length == 0 || blockIdx.z > 0) return;
  rows += own.row(0), states += own.state;
  for (i64 k = threadIdx.x; k < width; k += blockDim.x) rows[k] = Real(rows[k]) + Real(states[k]);
}

// Each row of `delayed` gets that of the step before, the first gets the state, and the state gets
// the last. `added` is summed with `delayed`. Either may be null.
KERNEL void delay(const i64* table, i64 width, i64 backward, Store* states, const Store* rows,
                  const Store* added, Store* delayed) {
  const Sequence own(table, width, backward);
  const i64 steps = delayed ? own.length : min(own.length, 1LL);
  for (i64 step = blockIdx.z; step < steps; step += gridDim.z) {
    const i64 here = own.row(step), before = own.row(step ? step - 1 : own.length - 1);
    for (i64 k = threadIdx.x; k < width; k += blockDim.x) {
      Store value = rows[before + k];
      if (step == 0) {
        const Store last = value;
        value = states[own.state + k], states[own.state + k] = last;
      }
      if (delayed) delayed[here + k] = Real(value) + (added ? Real(added[here + k]) : 0);
    }
  }
}
