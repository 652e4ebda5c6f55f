"""The forms in which CTC takes scores and labels, as the batches that the server takes."""

import contextlib
import functools
import operator
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._link import Link
from seqwire._session.session import Session
from seqwire._shared import checks
from seqwire._shared.checks import Shape
from seqwire._shared.operations.ctc import check_labels, check_scores
from seqwire._shared.settings.ctc import CtcSettings
from seqwire._tensor.host import HostArray, numeric
from seqwire._tensor.tensor import Tensor
from seqwire._tensor.uploads import Argument, argument, dispatched, optional, resident


class Scores(NamedTuple):
    """A batch in the descriptor's layout.

    Attributes:
        is_single: it was made of one [frames, classes] array, so results lose their batch axis.
    """

    x: Argument
    lengths: Argument | None
    frames: int
    batch: int
    is_single: bool


def as_scores(link: Link, settings: CtcSettings, x: Any, lengths: Any) -> Scores:
    dtype, batch_axis = settings.dtype or "float", 0 if settings.batch_first else 1
    if not isinstance(x, Tensor) and len({*(shapes := _shapes_of_sequences(x))}) > 1:
        own = [shape[0] for shape in shapes]
        if lengths is not None and numeric("input_lengths", lengths).tolist() != own:
            raise checks.invalid("input_lengths", "not the lengths of x's arrays", "those, or none")
        x, lengths = _pad(link, x, shapes, dtype, batch_axis), own
    given = resident(link, "x", x, dtype) if isinstance(x, Tensor) else HostArray("x", x, dtype)
    if is_single := len(given.shape) == 2:
        shape, lengths = as_batch_of_one(settings, given.shape, lengths)
        if isinstance(given, Tensor):
            given = given.reshape(shape)
        else:
            given.shape = shape
    counts = optional(link, "input_lengths", lengths, "int64")
    frames, batch = check_scores(settings, given, counts)
    sent = given if isinstance(given, Tensor) else dispatched(link, given)
    return Scores(sent, counts, frames, batch, is_single)


def as_batch_of_one(settings: CtcSettings, shape: Shape, length: Any) -> tuple[Shape, Any]:
    """The shape and the lengths of a batch that holds only this [frames, classes] array."""
    frames, classes = shape
    batched = (1, frames, classes) if settings.batch_first else (frames, 1, classes)
    return batched, _batch_of_one("input_lengths", length, 0)


def layout_doubt(settings: CtcSettings, x: object, scores: Scores) -> str | None:
    """Why x may be in the other layout. Scores of any shape decode without an error."""
    if scores.lengths is not None or scores.is_single or scores.batch < 2:
        return None
    reading = f"x is read as {scores.batch} sequences of {scores.frames} frame"
    if scores.frames == 1:
        other = "[frames, batch, classes]" if settings.batch_first else "[batch, frames, classes]"
        return f"{reading}. If it is {other}, give Ctc batch_first={not settings.batch_first}"
    if _shapes_of_sequences(x) and not settings.batch_first:
        advice = "If each is a sequence, give Ctc batch_first=True"
        return f"{reading}s, since its arrays have one shape. {advice}"
    return None


def as_labels(
    link: Link, labels: Any, label_lengths: Any, batch: int, is_single: bool
) -> tuple[Argument, Argument | None]:
    if is_single:
        if isinstance(labels, Sequence) and len(labels) > 1 and np.iterable(labels[0]):
            expected = f"three axes, since there are labels for {len(labels)} sequences"
            raise checks.invalid("x.shape", "that of one sequence", expected)
        labels = _batch_of_one("labels", labels, 1)
        label_lengths = _batch_of_one("label_lengths", label_lengths, 0)
    if (counts := _ragged_counts(labels, label_lengths)) is not None:
        _check_counts(counts, label_lengths, batch)
        labels, label_lengths = _join(labels), _integers(counts)
    targets = argument(link, "labels", labels, "int64")
    sizes = optional(link, "label_lengths", label_lengths, "int64")
    check_labels(batch, targets, sizes)
    return targets, sizes


def _batch_of_one(name: str, value: Any, rank: int) -> Any:
    """Give a batch axis to what has `rank` axes."""
    if value is None:
        return None
    values = value if isinstance(value, Tensor) else numeric(name, value)
    return values[None] if values.ndim == rank else values


def _shapes_of_sequences(x: object) -> list[tuple[int, ...]]:
    """If x is a list of arrays with two axes, or of nested lists that differ in length."""
    of_objects = isinstance(x, np.ndarray) and x.dtype == object and x.ndim == 1
    if not (isinstance(x, list | tuple) or of_objects):
        return []
    items: Any = x
    if not all(hasattr(each, "shape") for each in items):
        if not all(isinstance(each, Sequence) for each in items) or len({*map(len, items)}) < 2:
            return []
        items = [numeric(f"x[{index}]", each) for index, each in enumerate(items)]
    shapes = [tuple(each.shape) for each in items]
    return shapes if all(len(shape) == 2 for shape in shapes) else []


def _pad(link: Link, x: Any, shapes: list[tuple[int, ...]], dtype: str, batch_axis: int) -> Tensor:
    """On the server, so that the padding does not travel."""
    size = [max(frames for frames, _ in shapes), shapes[0][1]]
    for index, shape in enumerate(shapes):
        if shape[1] != size[1]:
            raise checks.invalid(f"x[{index}].shape", shape, f"{size[1]} classes, as in x[0]")
    size.insert(batch_axis, len(shapes))
    first = next((each for each in x if isinstance(each, Tensor)), x[0])
    if dtype == "float":
        dtype = (first if isinstance(first, Tensor) else HostArray("x[0]", first, dtype)).dtype
    padded: Tensor = Session(link).zeros(size, dtype)
    for index, each in enumerate(x):
        source = resident(link, f"x[{index}]", each, dtype)
        checks.has_dtype(f"x[{index}]", source, dtype)
        (padded[:, index] if batch_axis else padded[index])[: len(source)] = source
    return padded


def _ragged_counts(labels: Any, label_lengths: object) -> list[int] | None:
    """If `labels` is a list of whole sequences, and no flat or padded array, their lengths."""
    of_objects = getattr(getattr(labels, "dtype", None), "kind", None) == "O"
    if not of_objects and (type(labels) is np.ndarray or not isinstance(labels, (list, Sequence))):
        return None
    try:
        counts = list(map(len, labels))
    except TypeError:
        return None
    return counts if label_lengths is None or len(set(counts)) > 1 else None


def _check_counts(counts: list[int], label_lengths: object, batch: int) -> None:
    if len(counts) != batch:
        raise checks.invalid("len(labels)", len(counts), f"{batch}, as in x")
    if label_lengths is not None:
        stated = numeric("label_lengths", label_lengths)
        if stated.shape != (batch,):
            raise checks.invalid("label_lengths.shape", stated.shape, str((batch,)))
        if (wrong := stated != counts).any():
            n = int(wrong.argmax())
            raise checks.invalid(f"label_lengths[{n}]", stated[n], f"len(labels[{n}]), {counts[n]}")


def _integers(numbers: list[int]) -> NDArray[np.int64]:
    """Of the ways from a list to an array, this is the quickest, and it rounds no float."""
    return np.frombuffer(struct.pack(f"{len(numbers)}q", *numbers), np.int64)


def _join(rows: Any) -> NDArray[Any]:
    """Label sequences end to end."""
    if set(map(type, rows)) <= {list}:
        try:  # Lists of integers.
            return _integers(functools.reduce(operator.iadd, rows, []))
        except (TypeError, struct.error):
            pass
    arrays = [numeric(f"labels[{index}]", row) for index, row in enumerate(rows)]
    with contextlib.suppress(TypeError, ValueError):  # Arrays of integers.
        if (joined := np.concatenate(arrays, dtype=np.int64, casting="safe")).ndim == 1:
            return joined
    checked = []  # Anything else, slowly enough to name the sequence at fault.
    for index, row in enumerate(arrays):
        labels = HostArray(name := f"labels[{index}]", row, "int64")
        checks.matches(name, labels, (len(row),), "int64")
        checked.append(labels.values)
    return np.concatenate(checked)
