// max_pool and its backward pass, over the last RANK axes.
//
// Launch:  a thread for each element of the result, in blocks of 256.
// Needs:   dense operands, and all sizes and places within `Index`.
// Limit:   the divisions that find an element's place, and then bandwidth.
// Oracle:  operations/pooling.py.
#include "formula.cuh"

struct Axis {
  i64 size, count, taps, stride, dilation, before;
};
struct Geometry {
  Axis axes[RANK];
};

template <int AXIS> INLINE void find(const Geometry& all, const Index* window, const Store* x,
                                     Index start, Real& best, Index& best_at) {
  if constexpr (AXIS == RANK) {
    const Real value = x[start];
    if (best_at < 0 || (best == best && !(value <= best))) best = value, best_at = start;
  } else {
    const Axis& axis = all.axes[AXIS];
    const Index size = axis.size, apart = axis.dilation;
    const Index first = window[AXIS] * Index(axis.stride) - Index(axis.before);
    const Index end = min(size, first + Index(axis.taps) * apart);
    for (Index at = first < 0 ? (first % apart + apart) % apart : first; at < end; at += apart)
      find<AXIS + 1>(all, window, x, start * size + at, best, best_at);
  }
}

KERNEL void __launch_bounds__(256)
    forward(const Geometry all, i64 total, const Store* __restrict__ x, Store* y, i64* indexes) {
  const i64 own = i64(blockIdx.x) * 256 + threadIdx.x;
  if (own >= total) return;
  Index window[RANK], plane = own, plane_size = 1, best_at = -1;
  UNROLL for (int n = RANK - 1; n >= 0; --n) {
    const Index count = all.axes[n].count, above = plane / count;
    window[n] = plane - above * count, plane = above, plane_size *= Index(all.axes[n].size);
  }
  Real best = -INFINITY;
  find<0>(all, window, x + plane * plane_size, 0, best, best_at);
  y[own] = best, indexes[own] = best_at;
}

// The sum of dy over the windows that hold an element, and that chose it.
template <int AXIS> INLINE Real gather(const Geometry& all, const Index* place, Index element,
                                       const Store* dy, const i64* indexes, Index start) {
  if constexpr (AXIS == RANK) {
    return indexes[start] == element ? Real(dy[start]) : 0;
  } else {
    const Axis& axis = all.axes[AXIS];
    const Index count = axis.count, stride = axis.stride, apart = axis.dilation;
    const Index at = place[AXIS] + Index(axis.before), span = Index(axis.taps) * apart;
    Real sum = 0;
    for (Index n = min(at / stride, count - 1); n >= 0 && at - n * stride < span; --n)
      if (apart == 1 || (at - n * stride) % apart == 0)
        sum += gather<AXIS + 1>(all, place, element, dy, indexes, start * count + n);
    return sum;
  }
}

KERNEL void __launch_bounds__(256) backward(const Geometry all, i64 total,
                                            const Store* __restrict__ dy, Store* dx,
                                            const i64* __restrict__ indexes) {
  const i64 own = i64(blockIdx.x) * 256 + threadIdx.x;
  if (own >= total) return;
  Index place[RANK], plane = own, plane_size = 1;
  UNROLL for (int n = RANK - 1; n >= 0; --n) {
    const Index size = all.axes[n].size, above = plane / size;
    place[n] = plane - above * size, plane = above, plane_size *= size;
  }
  dx[own] = gather<0>(all, place, Index(own) - plane * plane_size, dy, indexes, plane);
}
