// The classes that text_search tries at each row of x: `choices` [rows, 32], best first, and among
// equals the lower class. If the blank is not one of them, it takes the last place.
//
// Launch:  a warp for each row, in blocks of 256. Lane k holds the k-th best class so far.
// Limit:   reading x, and one insertion for each class that beats the 32nd best before it.
#include "text.cuh"

static_assert(MAX_FRAME_CLASSES == 32);

KERNEL void text_classes(const float* __restrict__ x, i64 rows, i64 classes, i64 blank,
                         Choice* choices) {
  const i64 row = i64(blockIdx.x) * 8 + threadIdx.x / 32;
  if (row >= rows) return;
  const int lane = threadIdx.x % 32;
  // The search indexes memory by rank, so not even a stray NaN or infinity may reach it.
  const auto read = [&](int c) { return fminf(fmaxf(x[row * classes + c], -3e38f), 3e38f); };

  Choice own = {-1, float(-INFINITE)};
  for (int first = 0; first < classes; first += 32) {
    const float value = first + lane < classes ? read(first + lane) : float(-INFINITE);
    const float worst = __shfl_sync(ALL_LANES, own.log_probability, 31);
    for (unsigned better = __ballot_sync(ALL_LANES, value > worst); better; better &= better - 1) {
      const int source = __ffs(better) - 1;
      const Choice added = {first + source, __shfl_sync(ALL_LANES, value, source)};
      const Choice above = {__shfl_up_sync(ALL_LANES, own.index, 1),
                            __shfl_up_sync(ALL_LANES, own.log_probability, 1)};
      if (added.log_probability > own.log_probability)
        own = lane > 0 && added.log_probability > above.log_probability ? above : added;
    }
  }
  const bool has_blank = __ballot_sync(ALL_LANES, own.index == blank);
  if (!has_blank && lane == 31) own = {int(blank), read(blank)};
  choices[row * 32 + lane] = own;
}
