// Running sums and the like, in place and in a fixed order, along the middle axis of
// data[outer, length, inner]. With `keys`, each run of equal ones starts afresh.
//
// A level's elements are every `stride`-th, and the last of each GROUP of them is also an element
// of the next level. `scan_groups` runs for each level going up, and `carry` going down.
//
// Launch:  blocks of 256 threads. `scan_groups` takes a thread for each group, and `carry` one for
//          each element of the level.
// Needs:   dense data of float, double or i64, and null or sorted keys[length].
// Limit:   latency: a thread's GROUP steps depend on each other.
// Oracle:  operations/scans.py.
#include "common.cuh"

constexpr int GROUP = 64;
enum Combine { SUM, PROD, MAX, MIN, LOGSUMEXP };

INLINE Store combined(i64 combine, Store a, Store b) {
  if (combine == SUM) return a + b;
  if (combine == PROD) return a * b;
  if (combine == MIN) return a < b || a != a ? a : b;
  const Store high = a > b || a != a ? a : b;
  if (combine == MAX) return high;
  const double gap = a == b ? 0 : fabs(double(a) - double(b));  // Equal infinities have none.
  return Store(high + log1p(exp(-gap)));
}

// The elements of one level of one line, and which of the line's `threads` this thread is.
struct Level {
  Store* data;
  const i64* keys;
  i64 inner, stride, line, member;

  INLINE Level(i64 length, i64 inner, i64 stride, i64 threads, const i64* keys, Store* all)
      : keys(keys), inner(inner), stride(stride) {
    const i64 thread = i64(blockIdx.x) * 256 + threadIdx.x, rest = thread / inner;
    line = rest / threads, member = rest % threads;
    data = all + line * length * inner + thread % inner;
  }

  INLINE void extend(i64 combine, i64 earlier, i64 element) const {
    const i64 from = (earlier + 1) * stride - 1, to = (element + 1) * stride - 1;
    if (!keys || keys[from] == keys[to])
      data[to * inner] = combined(combine, data[from * inner], data[to * inner]);
  }
};

KERNEL void scan_groups(i64 outer, i64 length, i64 inner, i64 stride, i64 combine,
                        const i64* keys, Store* data) {
  const i64 count = length / stride;
  const Level level(length, inner, stride, (count + GROUP - 1) / GROUP, keys, data);
  if (level.line >= outer) return;
  for (i64 element = level.member * GROUP + 1; element < count && element % GROUP; ++element)
    level.extend(combine, element - 1, element);
}

// The last element of a group is final already.
KERNEL void carry(i64 outer, i64 length, i64 inner, i64 stride, i64 combine, const i64* keys,
                  Store* data) {
  const Level level(length, inner, stride, length / stride, keys, data);
  const i64 element = level.member;
  if (level.line < outer && element >= GROUP && (element + 1) % GROUP)
    level.extend(combine, element / GROUP * GROUP - 1, element);
}
