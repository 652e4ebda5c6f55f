"""Connectionist temporal classification."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from seqwire._ctc_inputs import Scores, as_batch_of_one, as_labels, as_scores, layout_doubt
from seqwire._link.waiting import Steps, waits
from seqwire._mode import HasMode, Mode
from seqwire._part import Resource
from seqwire._session import Session, link_of
from seqwire._shared.rules import checks
from seqwire._shared.rules.checks import FLOATS, operation
from seqwire._shared.rules.ctc import REDUCTIONS, CtcSettings, check_search
from seqwire._shared.wire import REDUCTIONS as REDUCTION_NAMES
from seqwire._shared.wire import encode_settings
from seqwire._tensor import (
    Argument,
    Tensor,
    TensorLike,
    as_sizes,
    new_tensor,
    operands,
    optional,
    read_all,
)
from seqwire.errors import InvalidArgumentError
from seqwire.v1 import ctc_pb2 as pb
from seqwire.v1.compute_pb2 import Command

_USERS_FRAME = 6  # Seen from a method that a waiting one calls in its first step.


@dataclass(frozen=True)
class CtcResult(HasMode[Mode]):
    """
    Attributes:
        loss: in nats; [batch], or a scalar if reduced. float64 if x is, else float32.
        grad: like x; the derivative of the reduced loss (or of the sum) with respect to x.
            Zero in the padding and for an impossible alignment. None with `grad=False`.
    """

    loss: Tensor[Mode]
    grad: Tensor[Mode] | None


@dataclass(frozen=True)
class Hypothesis:
    """Decoded labels, the log-probability of the paths kept for them, and the frame where each
    begins on the best of those."""

    labels: list[int]
    score: float
    frames: list[int]


@dataclass(frozen=True)
class Span:
    """A label's frames, from `start` to before `end`, and its mean probability over them."""

    label: int
    start: int
    end: int
    confidence: float


class Alignment:
    """The most probable path that spells a sequence's labels.

    Attributes:
        path: each frame's class. Empty if there is no path.
        score: its log-probability: -inf if there is none, and NaN if x makes it so.
    """

    def __init__(
        self, path: NDArray[np.int32], frame_scores: NDArray[np.float64], score: float, blank: int
    ) -> None:
        self.path = path[path >= 0]
        self.score = score
        self._frame_scores = frame_scores[: len(self.path)]
        self._blank = blank

    def __repr__(self) -> str:
        return (
            f"Alignment(score={self.score:.6g}, frames={len(self.path)}, labels={len(self.spans)})"
        )

    @functools.cached_property
    def spans(self) -> list[Span]:
        """One for each label, in order."""
        if not len(self.path):
            return []
        edges = np.flatnonzero(np.diff(self.path, prepend=-1, append=-1))
        starts, ends = edges[:-1], edges[1:]
        means = np.add.reduceat(np.exp(self._frame_scores), starts) / (ends - starts)
        runs = zip(
            *(each.tolist() for each in (self.path[starts], starts, ends, means)), strict=True
        )
        return [Span(*run) for run in runs if run[0] != self._blank]


class Ctc(Resource[Mode]):
    """A CTC descriptor on the server.

    Args:
        input: what x holds: "logits", "log_probs" or "probs". Only logits are normalised.
        blank: the class that means "no label".
        zero_infinity: report 0, not infinity, for labels that cannot be aligned.
        max_label_length: refuse longer label sequences.
        dtype: the type of x. None takes x as it comes.
        batch_first: x is [batch, frames, classes], not [frames, batch, classes].
        engine: what computes the loss: "auto", "fused" (seqwire's CUDA kernels) or "cudnn".
        deterministic: False lets the cudnn engine take longer labels, with results that vary.
    """

    _settings: CtcSettings
    _has_warned = False

    @operation("create_ctc")
    def __init__(
        self,
        gpu: Session[Mode],
        *,
        input: str = "logits",
        blank: int = 0,
        zero_infinity: bool = False,
        max_label_length: int | None = None,
        dtype: DTypeLike | None = None,
        batch_first: bool = False,
        engine: str = "auto",
        deterministic: bool = True,
    ) -> None:
        super().__init__(link_of(gpu))
        name = None if dtype is None else checks.dtype_name(dtype, FLOATS)
        self._settings = CtcSettings(
            input, blank, zero_infinity, max_label_length, name, batch_first, engine, deterministic
        )
        settings = encode_settings(self._settings, pb.CtcSettings)
        self._link.send(Command(create_ctc=pb.CreateCtc(result=self._id, settings=settings)))

    @waits("set_ctc")
    def set(self, /, **options: Any) -> Steps[Ctc[Mode]]:
        """Change any of the constructor's options. Waits for the server to accept them."""
        for name in options:
            checks.choice("option", name, vars(self._settings))
        changed = dataclasses.replace(self._settings, **options)
        settings = encode_settings(changed, pb.CtcSettings)
        self._link.send(Command(set_ctc=pb.SetCtc(ctc=self._id, settings=settings)))
        yield from self._link.sync()
        self._settings = changed
        return self

    @operation("ctc_loss")
    def loss(
        self,
        x: TensorLike,
        labels: TensorLike | Sequence[TensorLike],
        input_lengths: TensorLike | None = None,
        label_lengths: TensorLike | None = None,
        *,
        reduction: str = "none",
        grad: bool = True,
    ) -> CtcResult[Mode]:
        """Compute -ln P(labels | x) for each sequence, and its gradient.

        Args:
            x: [frames, batch, classes], in whose padding anything may stand; a list of
                [frames, classes] arrays that differ in length; or one such array.
            labels: classes other than the blank. A sequence for each of the batch; or, with
                `label_lengths`, all of them end to end, or [batch, longest] with any padding.
            input_lengths: [batch], each 0 to frames. Default: all frames.
            reduction: "none", "sum", or "mean": each loss over its number of labels, averaged.
        """
        checks.choice("reduction", reduction, REDUCTIONS)
        scores = as_scores(self._link, self._settings, x, input_lengths)
        targets, counts = self._labels_for(x, scores, labels, label_lengths)
        shape = (scores.batch,) if reduction == "none" else ()
        loss = new_tensor(self._link, shape, checks.sum_dtype(scores.x.dtype))
        wanted = checks.flag("grad", grad)
        gradient = new_tensor(self._link, scores.x.shape, scores.x.dtype) if wanted else None
        command = pb.CtcLoss(
            ctc=self._id,
            reduction=REDUCTION_NAMES.number(reduction),
            result_loss=loss._id,
            result_grad=0 if gradient is None else gradient._id,
            **operands(
                x=scores.x, labels=targets, input_lengths=scores.lengths, label_lengths=counts
            ),
        )
        self._link.send(Command(ctc_loss=command))
        if scores.is_single:
            loss = loss.reshape(())
            gradient = (
                None if gradient is None else gradient.reshape(scores.frames, scores.x.shape[2])
            )
        return CtcResult(loss, gradient)

    @waits("ctc_decode")
    def decode(
        self,
        x: TensorLike,
        input_lengths: TensorLike | None = None,
        *,
        beam: int = 1,
        nbest: int = 1,
    ) -> Steps[list[list[Hypothesis]]]:
        """Find the most probable label sequences. Waits for the result.

        Args:
            beam: 1 takes the best class of each frame. Up to 256 runs a prefix beam search.
            nbest: how many hypotheses to return, at most `beam`.

        Returns a list for each sequence, best first, or that list alone if x is [frames, classes].
        A search leaves out hypotheses of probability 0.
        """
        beam, nbest = check_search(beam, nbest)
        scores = as_scores(self._link, self._settings, x, input_lengths)
        self._warn_once(layout_doubt(self._settings, x, scores))
        frames, batch = scores.frames, scores.batch
        labels = new_tensor(self._link, (batch, nbest, frames), "int32")
        starts = new_tensor(self._link, (batch, nbest, frames), "int32")
        totals = new_tensor(self._link, (batch, nbest), "float64")
        command = pb.CtcDecode(
            ctc=self._id,
            beam=beam,
            nbest=nbest,
            result_labels=labels._id,
            result_frames=starts._id,
            result_scores=totals._id,
            **operands(x=scores.x, input_lengths=scores.lengths),
        )
        self._link.send(Command(ctc_decode=command))
        arrays = yield from read_all([labels, totals, starts])
        hypotheses = [
            [
                Hypothesis(found[found >= 0].tolist(), float(score), at[at >= 0].tolist())
                for found, score, at in zip(*sequence, strict=True)
                if score != -np.inf or beam == 1
            ]
            for sequence in zip(*arrays, strict=True)
        ]
        return hypotheses[0] if scores.is_single else hypotheses  # type: ignore[return-value]

    @waits("ctc_align")
    def align(
        self,
        x: TensorLike,
        labels: TensorLike | Sequence[TensorLike],
        input_lengths: TensorLike | None = None,
        label_lengths: TensorLike | None = None,
    ) -> Steps[list[Alignment]]:
        """Find each sequence's best path through its labels. Waits for the result.

        The arguments are those of `loss`. If x is [frames, classes], the result is one `Alignment`.
        """
        scores = as_scores(self._link, self._settings, x, input_lengths)
        frames, batch = scores.frames, scores.batch
        targets, counts = self._labels_for(x, scores, labels, label_lengths)
        path = new_tensor(self._link, (batch, frames), "int32")
        by_frame = new_tensor(self._link, (batch, frames), "float64")
        totals = new_tensor(self._link, (batch,), "float64")
        command = pb.CtcAlign(
            ctc=self._id,
            result_path=path._id,
            result_frame_scores=by_frame._id,
            result_scores=totals._id,
            **operands(
                x=scores.x, labels=targets, input_lengths=scores.lengths, label_lengths=counts
            ),
        )
        self._link.send(Command(ctc_align=command))
        arrays = yield from read_all([path, by_frame, totals])
        alignments = [
            Alignment(classes, each, float(score), self._settings.blank)
            for classes, each, score in zip(*arrays, strict=True)
        ]
        return alignments[0] if scores.is_single else alignments  # type: ignore[return-value]

    @waits("get_ctc_workspace")
    def workspace_size(
        self,
        shape: Sequence[int],
        labels: TensorLike | Sequence[TensorLike],
        input_lengths: TensorLike | None = None,
        label_lengths: TensorLike | None = None,
    ) -> Steps[int]:
        """A bound on the bytes that `loss` needs for such an x, beyond x and its results."""
        sizes = as_sizes("shape", shape)
        if is_single := len(sizes) == 2:
            sizes, input_lengths = as_batch_of_one(self._settings, sizes, input_lengths)
        x = self._settings.widest(sizes)
        lengths = optional(self._link, "input_lengths", input_lengths, "int64")
        _, batch = self._settings.scores(x, lengths)
        targets, counts = as_labels(self._link, labels, label_lengths, batch, is_single)
        query = pb.GetCtcWorkspace(
            ctc=self._id,
            shape=x.shape,
            **operands(labels=targets, input_lengths=lengths, label_lengths=counts),
        )
        return (yield from self._link.ask(Command(get_ctc_workspace=query))).workspace_bytes

    def _labels_for(
        self, x: object, scores: Scores, labels: object, lengths: object
    ) -> tuple[Argument, Argument | None]:
        try:
            return as_labels(self._link, labels, lengths, scores.batch, scores.is_single)
        except InvalidArgumentError as error:
            if doubt := layout_doubt(self._settings, x, scores):
                error.add_note(doubt)
            raise

    def _warn_once(self, doubt: str | None) -> None:
        if doubt and not self._has_warned:
            self._has_warned = True
            warnings.warn(f"{doubt}. If not, give input_lengths", stacklevel=_USERS_FRAME)
