// Summing ranges of rows that run across memory: of a matrix's columns, as it is stored.
//
// Launch:  blocks of whole warps, through all entries for the first SLICE places of the width, then
//          for the next. TEAM threads take an entry.
// Limit:   bandwidth. A thread has the loads of AHEAD terms in flight, at each of its places.
#include "matrix_mix.cuh"

// Without the 3, the compiler saves registers by waiting for the first loads.
KERNEL void __launch_bounds__(256, 3) run(const Arguments arguments) {
  const Selection& selection = arguments.selection;
  const Strided<Real> source = arguments.source, target = arguments.target;
  const unsigned teams = blockDim.x / TEAM, member = threadIdx.x % TEAM, total = selection.count;
  const unsigned sets = (total + teams - 1) / teams, slice = blockIdx.x / sets;
  const unsigned entry = (blockIdx.x - slice * sets) * teams + threadIdx.x / TEAM;
  const unsigned col = slice * SLICE;
  const int count = unsigned(arguments.width) - col;
  const bool real = entry < total;
  const Index start = real ? selection.starts[entry] : 0, stop = real ? selection.stops[entry] : 0;

  Real sums[SLICE] = {};
  const Real* next = source.address(i64(start) + member, col);
  for (Index left = stop - start - Index(member); left > 0; left -= AHEAD * TEAM) {
    Real terms[AHEAD][SLICE];
    UNROLL for (int n = 0; n < AHEAD; ++n, next += TEAM * source.row_stride) {
      const Real* term = next;
      UNROLL for (int k = 0; k < SLICE; ++k) {
        terms[n][k] = n * TEAM < left ? *term : 0;
        term += k + 1 < count ? source.col_stride : 0;  // Spare places repeat the last.
      }
    }
    UNROLL for (int n = 0; n < AHEAD; ++n)
      UNROLL for (int k = 0; k < SLICE; ++k) sums[k] += terms[n][k];
  }

  // At each exchange a thread hands over half of its places, so each ends with its own to store.
  int first = 0;
  UNROLL for (int offset = TEAM / 2, kept = SLICE / 2; offset > 0; offset /= 2, kept /= 2) {
    const bool upper = member & offset;
    UNROLL for (int k = 0; k < kept; ++k) {
      const Real own = upper ? sums[k + kept] : sums[k], other = upper ? sums[k] : sums[k + kept];
      sums[k] = own + __shfl_xor_sync(ALL_LANES, other, offset);
    }
    first += upper ? kept : 0;
  }
  if (!real) return;
  Real* out = target.address(selection.target(entry), col + first);
  UNROLL for (int k = 0; k < SLICE / TEAM; ++k, out += target.col_stride)
    if (first + k < count) *out = formula(arguments, *out, sums[k]);
}
