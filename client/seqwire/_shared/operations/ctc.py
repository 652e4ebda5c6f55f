"""CTC: the loss, alignment and decoding. The server's `objects/ctc.py` runs them."""

import operator
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, INTEGERS, Described, Shape, Typed, invalid
from seqwire._shared.operations.parameters import (
    Counts,
    Flag,
    Floats,
    Integer,
    OptionalCounts,
    Parameter,
    Result,
    Scope,
    choice,
)
from seqwire._shared.operations.table import operation
from seqwire._shared.settings.ctc import CtcSettings

DESCRIPTOR = "a CTC descriptor"
MAX_BEAM = 256
REDUCTIONS = ("none", "sum", "mean")

Ctc: TypeAlias = Annotated[Any, Parameter("object", noun=DESCRIPTOR)]
_Integers: TypeAlias = NDArray[np.int64]


class Targets(NamedTuple):
    """Checked, and on the host: each sequence's frames, all labels end to end, and their counts."""

    frame_counts: _Integers
    labels: _Integers
    label_counts: _Integers

    def cells(self) -> int:
        """Each sequence's frames times one more than its labels, summed."""
        frames: list[int] = self.frame_counts.tolist()
        return sum(map(operator.mul, frames, self.label_counts.tolist()), sum(frames))


def check_scores(settings: CtcSettings, x: Typed, input_lengths: Typed | None) -> tuple[int, int]:
    """Return the numbers of frames and of sequences."""
    checks.has_dtype("x", x, *([settings.dtype] if settings.dtype else FLOATS))
    frames, batch = checks.frames_and_batch(x, settings.batch_first, "classes")
    if settings.blank >= (shape := x.shape)[2]:
        raise invalid("blank", settings.blank, f"one of the {shape[2]} classes of x")
    if max(shape) > checks.MAX_SIZE:
        raise invalid("x.shape", shape, f"no axis longer than {checks.MAX_SIZE}")
    if input_lengths is not None:
        checks.matches("input_lengths", input_lengths, (batch,), *INTEGERS)
    return frames, batch


def check_labels(batch: int, labels: Typed, label_lengths: Typed | None) -> None:
    checks.has_dtype("labels", labels, *INTEGERS)
    flat = len(labels.shape) == 1
    if not flat and labels.shape[:-1] != (batch,):
        raise invalid("labels.shape", labels.shape, f"({batch}, longest) or one flat axis")
    if label_lengths is not None:
        checks.matches("label_lengths", label_lengths, (batch,), *INTEGERS)
    elif flat:
        raise invalid("label_lengths", "missing", "a count for each sequence of flat labels")


def read_lengths(settings: CtcSettings, shape: Shape, lengths: _Integers | None) -> _Integers:
    frames, batch = shape[1::-1] if settings.batch_first else shape[:2]
    return checks.frame_counts("input_lengths", lengths, frames, batch)


def read_targets(
    settings: CtcSettings,
    shape: Shape,
    labels: _Integers,
    input_lengths: _Integers | None,
    label_lengths: _Integers | None,
) -> Targets:
    """Check the values of labels and lengths, whose shapes fit an x of that shape."""
    lengths, room = read_lengths(settings, shape, input_lengths), labels.shape[-1]
    if label_lengths is None:
        labels, sizes = labels.reshape(-1), np.full(len(labels), room, np.int64)
    else:
        sizes = checks.within("label_lengths", label_lengths, room, "the number of labels given")
        if labels.ndim == 2:
            labels = labels[np.arange(room) < sizes[:, None]]
        elif sum(sizes.tolist()) != room:
            raise invalid("sum(label_lengths)", sizes.sum(), f"{room}, the number of labels given")
    longest = checks.MAX_SIZE if settings.max_label_length is None else settings.max_label_length
    if room > longest and (sizes > longest).any():
        sequence = int((sizes > longest).argmax())
        expected = f"at most max_label_length = {longest}"
        raise invalid(f"label_lengths[{sequence}]", sizes[sequence], expected)
    if checks.is_beyond(labels, shape[2] - 1) or np.count_nonzero(labels == settings.blank):
        bad = (labels.view(np.uint64) >= shape[2]) | (labels == settings.blank)
        index, ends = int(bad.argmax()), sizes.cumsum()
        sequence = int(ends.searchsorted(index, "right"))
        place = index - (ends[sequence] - sizes[sequence])
        expected = f"one of x's classes, 0 to {shape[2] - 1}, but not the blank, {settings.blank}"
        raise invalid(f"labels[{sequence}][{place}]", labels[index], expected)
    return Targets(lengths, labels, sizes)


def _loss(
    ctc: Any,
    x: Typed,
    labels: Typed,
    input_lengths: Any,
    label_lengths: Any,
    reduction: str,
    with_grad: bool,
) -> list[Described | None]:
    _, batch = check_scores(ctc.settings, x, input_lengths)
    check_labels(batch, labels, label_lengths)
    return describe_loss(x, batch, reduction, with_grad)


def describe_loss(x: Typed, batch: int, reduction: str, with_grad: bool) -> list[Described | None]:
    """The results for scores and labels that have passed their checks."""
    loss = Described((batch,) if reduction == "none" else (), checks.sum_dtype(x.dtype))
    return [loss, Described(x.shape, x.dtype) if with_grad else None]


@operation(
    results={"loss": Result(), "grad": Result()},
    rule=_loss,
    staged=True,
    after=lambda scope, loss: scope.early.expect(loss),
)
def ctc_loss(
    scope: Scope,
    ctc: Ctc,
    x: Floats,
    labels: Counts,
    input_lengths: OptionalCounts = None,
    label_lengths: OptionalCounts = None,
    reduction: Annotated[str, choice(*REDUCTIONS)] = "none",
    with_grad: Flag = True,
) -> Any:
    """-ln P(labels | x) and its gradient, as CtcLoss in the protocol describes."""
    targets = read_targets(ctc.settings, x.shape, labels, input_lengths, label_lengths)
    return ctc.loss(scope, x, targets, reduction, with_grad)


def _align(
    ctc: Any, x: Typed, labels: Typed, input_lengths: Any, label_lengths: Any
) -> list[Described]:
    frames, batch = check_scores(ctc.settings, x, input_lengths)
    check_labels(batch, labels, label_lengths)
    by_frame = [Described((batch, frames), dtype) for dtype in ("int32", "float64")]
    return [*by_frame, Described((batch,), "float64")]


@operation(results=dict.fromkeys(["path", "frame_scores", "scores"], Result()), rule=_align)
def ctc_align(
    scope: Scope,
    ctc: Ctc,
    x: Floats,
    labels: Counts,
    input_lengths: OptionalCounts = None,
    label_lengths: OptionalCounts = None,
) -> Any:
    """The most probable path that spells the labels, as CtcAlign in the protocol describes."""
    targets = read_targets(ctc.settings, x.shape, labels, input_lengths, label_lengths)
    return ctc.align(scope, x, targets)


def _decode(ctc: Any, x: Typed, input_lengths: Any, beam: int, nbest: int) -> list[Described]:
    checks.integer("nbest", nbest, 1, checks.integer("beam", beam, 1, MAX_BEAM))
    frames, batch = check_scores(ctc.settings, x, input_lengths)
    by_frame = Described((batch, nbest, frames), "int32")
    return [by_frame, by_frame, Described((batch, nbest), "float64")]


def _decode_scratch(x: Typed, beam: int) -> int:
    """Greedy decoding takes a softmax of all frames at once."""
    copies = (checks.sum_dtype(x.dtype) != x.dtype) + 2 * (beam == 1)
    by_frame = checks.nbytes((*x.shape[:2], max(4 * beam, 10)), "int64")
    return by_frame + copies * checks.nbytes(x.shape, checks.sum_dtype(x.dtype))


@operation(
    results=dict.fromkeys(["labels", "frames", "scores"], Result()),
    rule=_decode,
    scratch=_decode_scratch,
)
def ctc_decode(
    scope: Scope,
    ctc: Ctc,
    x: Floats,
    input_lengths: OptionalCounts = None,
    beam: Integer = 1,
    nbest: Integer = 1,
) -> Any:
    """The most probable label sequences, as CtcDecode in the protocol describes."""
    return ctc.decode(scope, x, read_lengths(ctc.settings, x.shape, input_lengths), beam, nbest)
