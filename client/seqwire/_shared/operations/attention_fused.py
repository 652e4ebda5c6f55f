"""Attention in `attention_fused.cu`, which reads and writes views. No tensor is empty."""

import math
from typing import Any

import numpy as np

from seqwire._shared.operations.attention_on_cuda import mask_strides, result, scale_of
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.random import kept_scale
from seqwire._shared.operations.table import Arguments

_MAX_ROW_BYTES = 256  # Longer ones do not fit a warp's registers.
_ROWS, _THREADS = 64, 128  # Of a block.


def fits(arguments: Arguments) -> bool:
    q, v = arguments["q"], arguments["v"]
    row_bytes = max(q.shape[3], v.shape[3]) * q.itemsize
    return bool(
        arguments["device"].has_tensor_cores and q.itemsize < 8 and row_bytes <= _MAX_ROW_BYTES
    )


class _Launches:
    def __init__(self, arguments: Arguments, *others: Array) -> None:
        """`others` are y, or its gradient and the three results."""
        self._device = device = arguments["device"]
        q, k, v = (_without_gaps(device, arguments[name]) for name in "qkv")
        mask, p = arguments["mask"], arguments["dropout"]
        strides = [n // x.itemsize for x in (q, k, v, *others) for n in x.strides[:3]]
        sizes = q.shape[1], k.shape[1], q.shape[2], *k.shape[2:], v.shape[3]
        shape = *sizes, int(arguments["causal"]), *mask_strides(mask), *(strides + [0] * 9)[:21]
        key = device.dense(arguments["key"].array, np.int64) if p else None
        self._given = shape, q, k, v, mask, key, scale_of(arguments), p, kept_scale(p)
        self._macros = {
            "WIDTH": max(32, 1 << (max(sizes[-2:]) - 1).bit_length()),
            "Mask": np.dtype(bool) if mask is None else mask.dtype,
            "BACKWARD": int(len(others) > 1),
        }

    def launch(self, kernel: str, like: Array, *arrays: Any) -> None:
        """With blocks for the rows of `like`."""
        grid = math.prod(like.shape[:2]) * -(-like.shape[2] // _ROWS), _THREADS
        given = *grid, *self._given, *arrays
        self._device.launch("attention_fused.cu", kernel, like, *given, **self._macros)


def _without_gaps(device: Any, x: Array) -> Array:
    return x if x.strides[3] == x.itemsize else device.dense(x)


def forward(arguments: Arguments) -> None:
    y = result(arguments, "y")
    _Launches(arguments, y).launch("forward", y, arguments["log_sum_exp"], y)


def backward(arguments: Arguments) -> None:
    device, (dq, dk, dv) = arguments["device"], (result(arguments, n) for n in ("dq", "dk", "dv"))
    dy, rows = _without_gaps(device, arguments["dy"]), device.empty((*dq.shape[:3], 4), np.float32)
    own = _Launches(arguments, dy, dq, dk, dv)
    own.launch("query_gradients", dq, device.dense(arguments["log_sum_exp"]), dy, rows, dq)
    own.launch("key_gradients", dk, dy, rows, dk, dv)
