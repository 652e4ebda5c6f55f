"""Attention where the fused kernels do not fit: products in cuBLAS, around `attention.cu`.

Queries that share a head of the keys are one matrix. Keys and values are padded with zeros, since
cuBLAS is fast only on multiples of 16 bytes. No tensor is empty.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.pieces import piece_size, pieces, wide_type
from seqwire._shared.operations.random import kept_scale
from seqwire._shared.operations.table import Arguments

_Part = tuple[slice, ...]


def scale_of(arguments: Arguments) -> float:
    scale: float | None = arguments["scale"]
    return 1 / math.sqrt(max(arguments["q"].shape[3], 1)) if scale is None else scale


def result(arguments: Arguments, name: str) -> Array:
    """With its heads on the second axis, however it is `swapped`."""
    return arguments[name].swapaxes(1, 2) if arguments["swapped"] else arguments[name]


def mask_strides(mask: Array) -> list[int]:
    steps = [0] * 4
    for axis in range(-getattr(mask, "ndim", 0), 0):
        steps[axis] = mask.strides[axis] // mask.itemsize * (mask.shape[axis] > 1)
    return steps


class _Stacks:
    """
    Attributes:
        q, k, v: dense, with one axis for the batch and the keys' heads.
    """

    def __init__(self, arguments: Arguments) -> None:
        self.device = device = arguments["device"]
        q, k, mask, p = (arguments[name] for name in ("q", "k", "mask", "dropout"))
        self._count, keys = k.shape[0] * k.shape[1], k.shape[2]
        self._pitch = -(-keys // 8) * 8
        self.scale, self.q = scale_of(arguments), self.stacked(q)
        self.k, self.v = self._padded(k), self._padded(arguments["v"])
        self._shape = (
            *q.shape[1:3],
            keys,
            self._pitch,
            int(arguments["causal"]),
            *mask_strides(mask),
        )
        key = device.dense(arguments["key"].array, np.int64) if p else None
        self._given = mask, key, p, kept_scale(p), device.dense(arguments["log_sum_exp"])
        self._mask_type = np.dtype(bool) if mask is None else mask.dtype

    def stacked(self, x: Array) -> Array:
        return self.device.dense(x).reshape(self._count, -1, x.shape[3])

    def room_for(self, out: Array) -> Array:
        """Stacked: the result itself if it is dense, or else scratch."""
        is_dense = out.flags.c_contiguous
        return self.stacked(out if is_dense else self.device.empty(out.shape, out.dtype))

    def parts(self, pairs: int) -> Iterator[tuple[_Part, list[Array]]]:
        """Each piece of the scores, with pairs of matrices for it: one wide, one of q's type."""
        device, q, rooms = self.device, self.q, list[Array]()
        size = piece_size(q.shape[:2], self._pitch)
        for _ in range(pairs):
            wide = device.empty((size,), wide_type(q))
            rooms += wide, wide if q.itemsize > 2 else device.empty((size,), q.dtype)
        for part in pieces(device, q.shape[:2], self._pitch):
            shape = *(each.stop - each.start for each in part), self._pitch
            yield part, [room[: math.prod(shape)].reshape(shape) for room in rooms]

    def multiply(self, c: Array, a: Array, b: Array, alpha: float = 1, adds: bool = False) -> None:
        self.device.multiply(c, a, b, float(alpha), float(adds), False)

    def weigh(self, kernel: str, part: _Part, scores: Array, *others: Array) -> None:
        self.multiply(scores, self.q[part], self.k[part[0]].swapaxes(1, 2), self.scale)
        first, rows = part[0].start * self.q.shape[1] + part[1].start, scores.size // self._pitch
        given: Any = (first, rows, *self._shape), scores, *self._given, *others
        grid = -(-rows // 8), 256
        self.device.launch("attention.cu", kernel, self.q, *grid, *given, Mask=self._mask_type)

    def _padded(self, x: Array) -> Array:
        batch, heads, keys, width = x.shape
        if keys == self._pitch:
            return self.stacked(x)
        padded = self.device.empty((batch, heads, self._pitch, width), x.dtype)
        self.device.copy(padded[:, :, :keys], x)
        self.device.copy(padded[:, :, keys:], 0.0)
        return self.stacked(padded)


def forward(arguments: Arguments) -> None:
    own, out = _Stacks(arguments), result(arguments, "y")
    y = own.room_for(out)
    for part, (scores, weights) in own.parts(1):
        own.weigh("forward", part, scores, weights)
        own.multiply(y[part], weights, own.v[part[0]])
    if not out.flags.c_contiguous:
        own.device.copy(out, y.reshape(out.shape))


def backward(arguments: Arguments) -> None:
    device, own = arguments["device"], _Stacks(arguments)
    dy, dq = own.stacked(arguments["dy"]), own.room_for(out := result(arguments, "dq"))
    dk, dv = (device.empty(each.shape, wide_type(each)) for each in (own.k, own.v))
    for part, (scores, weights, slopes, dscores) in own.parts(2):
        stack, adds = part[0], part[1].start > 0
        own.multiply(slopes, dy[part], own.v[stack].swapaxes(1, 2))
        own.weigh("backward", part, scores, weights, slopes, dscores)
        own.multiply(dv[stack], weights.swapaxes(1, 2), dy[part], 1, adds)
        own.multiply(dk[stack], dscores.swapaxes(1, 2), own.q[part], own.scale, adds)
        own.multiply(dq[part], dscores, own.k[stack], own.scale)
    if not out.flags.c_contiguous:
        device.copy(out, dq.reshape(out.shape))
    for out, sums in (result(arguments, "dk"), dk), (result(arguments, "dv"), dv):
        device.copy(out, sums.reshape(*out.shape[:2], *sums.shape[1:])[:, :, : out.shape[2]])
