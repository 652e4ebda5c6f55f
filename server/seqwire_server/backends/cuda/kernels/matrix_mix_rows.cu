// Mixing rows that are dense in memory. LANES threads lie along a row, with STRIP elements each.
#include "matrix_mix.cuh"

// Launch: blocks of 256 threads, through all entries for the first LANES * STRIP columns, then for
//         the next. So what a sparse product reads many times is a narrow band, and stays in cache.
KERNEL void __launch_bounds__(256) run(const Arguments arguments) {
  constexpr int ENTRIES = 256 / LANES;
  const Selection& selection = arguments.selection;
  const unsigned down = (selection.count + ENTRIES - 1) / ENTRIES, band = blockIdx.x / down;
  const i64 entry = i64(blockIdx.x - band * down) * ENTRIES + threadIdx.x / LANES;
  const unsigned col = band * (LANES * STRIP) + threadIdx.x % LANES;
  if (entry >= selection.count || col >= arguments.width) return;
  const int count = (unsigned(arguments.width) - col + LANES - 1) / LANES;
  const i64 target_step = DENSE ? LANES : LANES * arguments.target.col_stride;
  const i64 source_step = DENSE ? LANES : LANES * arguments.source.col_stride;

  Real* target = arguments.target.address(selection.target(entry), col);
  Real old[STRIP], mixture[STRIP];
  UNROLL for (int k = 0; k < STRIP; ++k) old[k] = k < count ? target[k * target_step] : 0;
  if (LISTS) {
    UNROLL for (int k = 0; k < STRIP; ++k) mixture[k] = 0;
    const Index stop = selection.stops[entry];
#pragma unroll 2
    for (Index term = selection.starts[entry]; term < stop; ++term) {
      const Real* source = arguments.source.address(selection.source(term), col);
      const Real weight = selection.weight(term);
      UNROLL for (int k = 0; k < STRIP; ++k)
        mixture[k] += weight * (k < count ? source[k * source_step] : 0);
    }
  } else {
    const Index row = selection.sources[entry];
    const Real* source = arguments.source.address(row, col);
    UNROLL for (int k = 0; k < STRIP; ++k)
      mixture[k] = row >= 0 && k < count ? source[k * source_step] : 0;
  }
  UNROLL for (int k = 0; k < STRIP; ++k)
    if (k < count) target[k * target_step] = formula(arguments, old[k], mixture[k]);
}
