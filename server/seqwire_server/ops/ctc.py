"""CTC commands."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.rules import checks
from seqwire._shared.rules.checks import Typed, invalid
from seqwire._shared.rules.ctc import CtcSettings, check_labels, check_search
from seqwire._shared.wire import REDUCTIONS, decode_settings
from seqwire.v1 import ctc_pb2 as pb
from seqwire.v1.compute_pb2 import Reply
from seqwire_server.backends import ctc
from seqwire_server.ops.handler import Answer, handler
from seqwire_server.ops.scope import Scope
from seqwire_server.ops.values import Resource, Storage, Value, frame_counts, integers


class Descriptor(Resource):
    noun = "a CTC descriptor"

    def __init__(self, settings: CtcSettings) -> None:
        self.settings = settings


@handler
def create_ctc(scope: Scope, command: pb.CreateCtc) -> None:
    scope.check_results(command, "result")
    scope.handles.bind(command.result, Descriptor(_settings(scope, command.settings)))


@handler
def set_ctc(scope: Scope, command: pb.SetCtc) -> None:
    scope.handles.get("ctc", command.ctc, Descriptor).settings = _settings(scope, command.settings)


@handler
def ctc_loss(scope: Scope, command: pb.CtcLoss) -> None:
    scope.check_results(command, "result_loss", optional="result_grad")
    reduction, wanted = REDUCTIONS.name(command.reduction, "reduction"), command.result_grad > 0
    settings, x = _descriptor(scope, command), scope.operand("x", command.x)
    targets = _targets(scope, command, settings, x)
    workspace = ctc.workspace_bytes(scope.backend, settings, x, targets, wanted)
    scope.memory.require(wanted * checks.nbytes(x.shape, x.dtype) + workspace)

    loss, grad = ctc.loss(scope.backend, settings, x.array, targets, reduction, wanted)

    if grad is not None:
        scope.bind(x.dtype, (command.result_grad, grad))
    scope.bind(checks.sum_dtype(x.dtype), (command.result_loss, loss))
    scope.early.expect(scope.handles.get("result_loss", command.result_loss, Storage))


@handler
def get_ctc_workspace(scope: Scope, command: pb.GetCtcWorkspace) -> list[Answer]:
    settings = _descriptor(scope, command)
    x = settings.widest(tuple(command.shape))
    targets = _targets(scope, command, settings, x)
    size = ctc.workspace_bytes(scope.backend, settings, x, targets, grad=True)
    return [Answer(Reply(workspace_bytes=min(size, 2**63 - 1)))]


@handler
def ctc_align(scope: Scope, command: pb.CtcAlign) -> None:
    scope.check_results(command, "result_path", "result_frame_scores", "result_scores")
    settings, x = _descriptor(scope, command), scope.operand("x", command.x)
    targets = _targets(scope, command, settings, x)
    scope.memory.require(targets.cells() // 2)  # A few bits for each step of each path.

    path, frame_scores, scores = ctc.align(scope.backend, settings, x.array, targets)

    scope.bind("int32", (command.result_path, path))
    scope.bind(
        "float64", (command.result_frame_scores, frame_scores), (command.result_scores, scores)
    )


@handler
def ctc_decode(scope: Scope, command: pb.CtcDecode) -> None:
    scope.check_results(command, "result_labels", "result_frames", "result_scores")
    given = (getattr(command, name) if command.HasField(name) else 1 for name in ("beam", "nbest"))
    beam, nbest = check_search(*given)
    settings, x = _descriptor(scope, command), scope.operand("x", command.x)
    lengths = _lengths(scope, command, settings, x)
    scope.require((*x.shape[:2], 4 * beam), "int64")

    labels, frames, scores = ctc.decode(scope.backend, settings, x.array, lengths, beam, nbest)

    scope.bind("int32", (command.result_labels, labels), (command.result_frames, frames))
    scope.bind("float64", (command.result_scores, scores))


def _settings(scope: Scope, message: pb.CtcSettings) -> CtcSettings:
    settings = decode_settings(message, CtcSettings)
    scope.backend.check_engine(settings.engine)
    return settings


def _descriptor(scope: Scope, command: Any) -> CtcSettings:
    return scope.handles.get("ctc", command.ctc, Descriptor).settings


def _lengths(scope: Scope, command: Any, settings: CtcSettings, x: Typed) -> NDArray[np.int64]:
    lengths = scope.optional(command, "input_lengths")
    return frame_counts("input_lengths", lengths, *settings.scores(x, lengths))


def _targets(scope: Scope, command: Any, settings: CtcSettings, x: Typed) -> ctc.Targets:
    labels = scope.operand("labels", command.labels)
    counts = scope.optional(command, "label_lengths")
    # First, since x may be a mere shape: only the labels show that the batch is that large.
    check_labels(settings.scores(x, None)[1], labels, counts)
    lengths = _lengths(scope, command, settings, x)
    flat, sizes = _flatten(labels, counts)
    _check_values(flat, sizes, settings, classes=x.shape[2])
    return ctc.Targets(lengths, flat, sizes)


def _flatten(labels: Value, counts: Value | None) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return all labels end to end, and how many each sequence has."""
    values, room = labels.host().astype(np.int64, copy=False), labels.shape[-1]
    if counts is None:
        return values.reshape(-1), np.full(len(values), room, np.int64)
    sizes = integers("label_lengths", counts, room, "the number of labels given")
    if values.ndim == 2:
        return values[np.arange(room) < sizes[:, None]], sizes
    if sizes.sum() != room:
        raise invalid("sum(label_lengths)", sizes.sum(), f"{room}, the number of labels given")
    return values, sizes


def _check_values(
    labels: NDArray[np.int64], sizes: NDArray[np.int64], settings: CtcSettings, classes: int
) -> None:
    longest = checks.MAX_SIZE if settings.max_label_length is None else settings.max_label_length
    if (sizes > longest).any():
        sequence = int((sizes > longest).argmax())
        expected = f"at most max_label_length = {longest}"
        raise invalid(f"label_lengths[{sequence}]", sizes[sequence], expected)
    if (bad := (labels < 0) | (labels >= classes) | (labels == settings.blank)).any():
        index, ends = int(bad.argmax()), sizes.cumsum()
        sequence = int(ends.searchsorted(index, "right"))
        place = index - (ends[sequence] - sizes[sequence])
        expected = f"one of x's classes, 0 to {classes - 1}, but not the blank, {settings.blank}"
        raise invalid(f"labels[{sequence}][{place}]", labels[index], expected)
