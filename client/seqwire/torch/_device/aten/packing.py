"""pack_padded_sequence and pad_packed_sequence. PyTorch's own take the frames one by one."""

from collections.abc import Callable
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqwire._shared.settings import rnn
from seqwire.torch._device.caching import cached
from seqwire.torch._device.calls import ops
from seqwire.torch._device.lists import uploaded
from seqwire.torch._device.lowerings import composite
from seqwire.torch._device.state import STATE

_Counts = NDArray[np.int64]
_Mask = NDArray[np.bool_]
_LABEL = "packing or padding sequences"

_packed = cached(_LABEL, lambda x, cells: ops.pick_rows(x.flatten(0, 1), cells))
_padded = cached(_LABEL, ops.pick_rows)


class Packing:
    """The places of a ragged batch's rows, on the device. The layers of a model share one."""

    _in_use: ClassVar[WeakValueDictionary[Any, "Packing"]] = WeakValueDictionary()

    def __init__(self, lengths: _Counts, frames: int) -> None:
        """The lengths descend."""
        if frames * len(lengths) >= 2**31:
            raise RuntimeError("a padded batch must have fewer than 2**31 frames in all")
        self.lengths, self._is_real = lengths, np.arange(frames)[:, None] < lengths
        self._uploads: dict[object, Tensor] = {}

    @classmethod
    def of(cls, lengths: _Counts, frames: int) -> "Packing":
        if (found := cls._in_use.get(key := (lengths.tobytes(), frames))) is None:
            found = cls._in_use[key] = cls(lengths, frames)
        return found

    def pack(self, x: Tensor) -> Any:
        return _packed(x, self._resident(_find_cells))

    def pad(self, rows: Tensor, value: Any = 0) -> Any:
        padded = _padded(rows, places := self._resident(_find_rows))
        if value:
            is_padding = (places < 0).view(*padded.shape[:2], *[1] * (rows.dim() - 1))
            padded.masked_fill_(is_padding, value)
        return padded

    def _resident(self, find: Callable[[_Mask], _Counts]) -> Tensor:
        if (key := (STATE.period, find)) not in self._uploads:
            self._uploads[key] = uploaded(find(self._is_real), torch.int32)
        return self._uploads[key]


def _find_cells(is_real: _Mask) -> _Counts:
    return np.flatnonzero(is_real)


def _find_rows(is_real: _Mask) -> _Counts:
    return np.where(is_real, is_real.cumsum().reshape(is_real.shape) - 1, -1)


class _Pack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, packing: Packing) -> Any:
        ctx.packing = packing
        return packing.pack(x)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None]:
        return _Pad.apply(upstream[0], ctx.packing, 0), None


class _Pad(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, packing: Packing, value: Any) -> Any:
        ctx.packing = packing
        return packing.pad(rows, value)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        return _Pack.apply(upstream[0], ctx.packing), None, None


def _counts(name: str, given: Tensor) -> _Counts:
    """It waits if they are on the device, since a shape depends on them."""
    if given.dim() != 1 or given.dtype != torch.int64:
        got = f"{given.dim()}D {given.dtype}"
        raise RuntimeError(f"'{name}' argument should be a 1D int64 tensor, but got {got}")
    return given.cpu().numpy().copy()


def lengths_of(batch_sizes: Tensor, rows: Tensor) -> _Counts:
    sizes = _counts("batch_sizes", batch_sizes)
    if not len(sizes) or sizes[-1] <= 0 or (np.diff(sizes) > 0).any() or sizes.sum() != len(rows):
        raise RuntimeError(
            "batch_sizes must be positive and in decreasing order, and sum to the data's "
            f"{len(rows)} rows"
        )
    return rnn.batch_sizes(sizes)


@composite("_pack_padded_sequence")
def _pack(x: Tensor, given: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    x, lengths = x.transpose(0, 1) if batch_first else x, _counts("lengths", given)
    if not x.numel():
        raise RuntimeError("Cannot pack empty tensors.")
    if len(lengths) != x.size(1):
        raise RuntimeError(
            f"Expected `len(lengths)` to be equal to batch_size, but got {len(lengths)} "
            f"(batch_size={x.size(1)})"
        )
    if lengths.min() <= 0:
        raise RuntimeError(
            "Length of all samples has to be greater than 0, but found an element in 'lengths' "
            "that is <= 0"
        )
    if (np.diff(lengths) > 0).any():
        raise RuntimeError(
            "`lengths` array must be sorted in decreasing order when `enforce_sorted` is True. "
            "You can pass `enforce_sorted=False` to pack_padded_sequence and/or pack_sequence"
        )
    if lengths[0] > len(x):
        raise RuntimeError(f"Expected lengths of at most {len(x)} frames, but got {lengths[0]}")
    return _Pack.apply(x, Packing.of(lengths, len(x))), torch.from_numpy(rnn.batch_sizes(lengths))


@composite("_pad_packed_sequence")
def _pad(
    rows: Tensor, batch_sizes: Tensor, batch_first: bool, value: Any, total_length: int
) -> tuple[Tensor, Tensor]:
    lengths = lengths_of(batch_sizes, rows)
    if 0 < total_length < lengths[0]:
        raise RuntimeError(
            "Expected total_length to be at least the length of the longest sequence in input, "
            f"but got total_length={total_length} and max sequence length being {lengths[0]}"
        )
    padded = _Pad.apply(rows, Packing.of(lengths, max(total_length, int(lengths[0]))), value)
    return padded.transpose(0, 1) if batch_first else padded, torch.from_numpy(lengths.copy())
