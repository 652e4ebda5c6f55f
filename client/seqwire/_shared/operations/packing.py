"""Packed sequences: the rows of a ragged batch, without its padding.

Rows go frame by frame, and within a frame from the longest sequence to the shortest, as in
PyTorch's PackedSequence and in `rnn_forward`. Sequences of one length keep their order.
"""

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import Described, Typed, invalid
from seqwire._shared.operations.indexes import bits
from seqwire._shared.operations.parameters import Array, Counts, Integer, Tensor
from seqwire._shared.operations.primitives import Primitives
from seqwire._shared.operations.table import operation
from seqwire._shared.settings.rnn import batch_sizes, longest_first

_INDEX_BYTES = 48  # For each row, sequence and frame, while their places are worked out.


def _check_pack(x: Typed, lengths: Typed, rows: int) -> list[Described]:
    if len(x.shape) < 2:
        raise invalid("x.shape", x.shape, "at least two axes: (frames, batch, ...)")
    checks.matches("lengths", lengths, x.shape[1:2], *checks.INTEGERS)
    checks.integer("rows", rows, 0, min(x.shape[0] * x.shape[1], checks.MAX_SIZE))
    return [Described(checks.valid_shape("result.shape", (rows, *x.shape[2:])), x.dtype)]


def _scratch(x: Typed, lengths: Typed, rows: int) -> int:
    """A dense copy of x, the rows on their way, and the indexes."""
    return 2 * checks.nbytes(x.shape, x.dtype) + _INDEX_BYTES * (2 * rows + lengths.shape[0])


@operation(rule=_check_pack, scratch=_scratch, replayable=False)  # It uploads the indexes.
def pack_sequences(
    device: Primitives, result: Array, x: Tensor, lengths: Counts, rows: Integer
) -> None:
    """The packed rows of x, [frames, batch, ...]. `rows` is the sum of the lengths."""
    places = _places(lengths, x.shape[0], rows)
    if result.size:
        cells = device.xp.ascontiguousarray(bits(x)).reshape(x.shape[0] * x.shape[1], -1)
        device.xp.take(cells, device.from_host(places), 0, bits(result).reshape(rows, -1))


def _check_pad(x: Typed, lengths: Typed, frames: int, value: Typed | None) -> list[Described]:
    if not x.shape:
        raise invalid("x.shape", (), "at least one axis")
    if len(lengths.shape) != 1:
        raise invalid("lengths.shape", lengths.shape, "one axis")
    if value is not None and value.shape:
        raise invalid("value.shape", value.shape, "no axes")
    shape = (checks.integer("frames", frames, 0), *lengths.shape, *x.shape[1:])
    return [Described(checks.valid_shape("result.shape", shape), x.dtype)]


@operation(
    rule=_check_pad,
    scratch=lambda x, lengths: _scratch(x, lengths, x.shape[0]),
    replayable=False,
)
def pad_sequences(
    device: Primitives,
    result: Array,
    x: Tensor,
    lengths: Counts,
    frames: Integer,
    value: Tensor = None,
) -> None:
    """The batch [frames, batch, ...] of the packed rows x. Its padding is `value`, or zero."""
    places = _places(lengths, frames, x.shape[0])
    if not result.size:
        return
    cells = bits(result).reshape(frames * len(lengths), -1)
    if value is None:
        cells.fill(0)
    else:
        device.xp.copyto(cells, bits(value))
    if x.size:
        cells[device.from_host(places)] = bits(x).reshape(len(places), -1)


def _places(lengths: NDArray[np.int64], frames: int, rows: int) -> NDArray[np.int64]:
    """For each row, frame * batch + sequence."""
    checks.within("lengths", lengths, frames, "the number of frames")
    if (total := sum(lengths.tolist())) != rows:
        raise invalid("sum(lengths)", total, f"{rows}, the number of rows")
    alive = batch_sizes(lengths)
    ranks = np.arange(rows) - (alive.cumsum() - alive).repeat(alive)
    starts = np.arange(len(alive), dtype=np.int64) * len(lengths)
    places: NDArray[np.int64] = starts.repeat(alive) + longest_first(lengths)[ranks]
    return places
