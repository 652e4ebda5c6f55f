// Mixing rows that run across memory: the columns of a matrix, as it is stored.
//
// Threads lie along the entries, TEAM of them to one, and a block takes SLICE places of the width.
// If STAGED, it first copies its slice of the source to shared memory, where picking at random
// wastes no bandwidth.
#include "matrix_mix.cuh"

constexpr int BATCH = LISTS ? 1 : 4;  // Entries that a thread has in flight.

struct alignas(sizeof(Real) * SLICE < 16 ? sizeof(Real) * SLICE : 16) Slice {
  Real of[SLICE];
};

INLINE Slice read(const Strided<Real>& matrix, i64 row, i64 col, int count) {
  Slice slice;
  const Real* first = matrix.address(row, col);
  UNROLL for (int k = 0; k < SLICE; ++k) slice.of[k] = k < count ? first[k * matrix.col_stride] : 0;
  return slice;
}

// Launch: a block of whole warps for each slice. Unless STAGED, any number of such sets.
KERNEL void __launch_bounds__(512) run(const Arguments arguments) {
  extern __shared__ Slice staged[];
  const Selection& selection = arguments.selection;
  const unsigned slices = (arguments.width + SLICE - 1) / SLICE, set = blockIdx.x / slices;
  const i64 col = i64(blockIdx.x - set * slices) * SLICE;
  const int count = arguments.width - col;
  if (STAGED) {
    constexpr int LOADS_AHEAD = 16 / SLICE;
    const int rows = arguments.source_rows;
    for (int first = threadIdx.x; first < rows; first += LOADS_AHEAD * blockDim.x) {
      Slice ahead[LOADS_AHEAD];
      UNROLL for (int n = 0; n < LOADS_AHEAD; ++n) {
        const int row = first + n * blockDim.x;
        ahead[n] = read(arguments.source, row, col, row < rows ? count : 0);
      }
      UNROLL for (int n = 0; n < LOADS_AHEAD; ++n)
        if (first + n * blockDim.x < rows) staged[first + n * blockDim.x] = ahead[n];
    }
    __syncthreads();
  }
  const auto source = [&](Index row) {
    return STAGED ? staged[row] : read(arguments.source, row, col, count);
  };

  const unsigned teams = blockDim.x / TEAM, member = threadIdx.x % TEAM, total = selection.count;
  const unsigned sweep = gridDim.x / slices * teams * BATCH;
  for (unsigned start = set * teams * BATCH; start < total; start += sweep) {
    Slice old[BATCH], mixture[BATCH];
    i64 rows[BATCH];
    int stored[BATCH];
    UNROLL for (int n = 0; n < BATCH; ++n) {
      const unsigned wanted = start + n * teams + threadIdx.x / TEAM;
      const unsigned entry = min(wanted, total - 1);
      rows[n] = selection.target(entry), stored[n] = wanted == entry && member == 0 ? count : 0;
      old[n] = read(arguments.target, rows[n], col, stored[n]);
      Real* sums = mixture[n].of;
      UNROLL for (int k = 0; k < SLICE; ++k) sums[k] = 0;
      if (!LISTS) {
        if (const Index row = selection.sources[entry]; row >= 0) mixture[n] = source(row);
        continue;
      }
      const i64 stop = wanted == entry ? selection.stops[entry] : 0;
#pragma unroll 4
      for (i64 term = i64(selection.starts[entry]) + member; term < stop; term += TEAM) {
        const Slice slice = source(selection.source(term));
        const Real weight = selection.weight(term);
        UNROLL for (int k = 0; k < SLICE; ++k) sums[k] += weight * slice.of[k];
      }
      UNROLL for (int offset = TEAM / 2; offset > 0; offset /= 2)
        UNROLL for (int k = 0; k < SLICE; ++k)
          sums[k] += __shfl_xor_sync(ALL_LANES, sums[k], offset);
    }
    UNROLL for (int n = 0; n < BATCH; ++n)
      UNROLL for (int k = 0; k < SLICE; ++k)
        if (k < stored[n])
          *arguments.target.address(rows[n], col + k) =
              formula(arguments, old[n].of[k], mixture[n].of[k]);
  }
}
