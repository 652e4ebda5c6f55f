"""The CTC descriptor."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from seqwire._ctc.inputs import Scores, as_batch_of_one, as_labels, as_scores, layout_doubt
from seqwire._ctc.results import Alignment, Hypothesis
from seqwire._layers.part import Resource
from seqwire._link.waiting import Steps, waits
from seqwire._mode import HasMode, Mode
from seqwire._session.session import Session, link_of
from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, as_sizes, reported_as
from seqwire._shared.operations import TABLE
from seqwire._shared.operations.ctc import check_scores, describe_loss
from seqwire._shared.settings.ctc import CtcSettings
from seqwire._shared.wire import encode_settings
from seqwire._tensor.calls import queue
from seqwire._tensor.encoding import encode
from seqwire._tensor.tensor import Tensor, TensorLike, read_all
from seqwire._tensor.uploads import Argument, operands, optional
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

    @reported_as("create_ctc")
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

    @reported_as("ctc_loss")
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
        scores = as_scores(self._link, self._settings, x, input_lengths)
        targets, counts = self._labels_for(x, scores, labels, label_lengths)
        with_grad = checks.flag("grad", grad)
        arguments = {
            "ctc": self._held(),
            "x": scores.x,
            "labels": targets,
            "input_lengths": scores.lengths,
            "label_lengths": counts,
            "reduction": reduction,
            "with_grad": with_grad,
        }
        pieces = encode(TABLE["ctc_loss"], arguments)
        made = describe_loss(scores.x, scores.batch, reduction, with_grad)
        loss, gradient = queue(self._link, pieces, made)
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
        scores = as_scores(self._link, self._settings, x, input_lengths)
        self._warn_once(layout_doubt(self._settings, x, scores))
        labels, starts, totals = self._call("ctc_decode", scores.x, scores.lengths, beam, nbest)
        labels, totals, starts = yield from read_all([labels, totals, starts])
        hypotheses = [
            [
                Hypothesis(labels[n, k, :size].tolist(), score, starts[n, k, :size].tolist())
                for k, (size, score) in enumerate(zip(*sequence, strict=True))
                if score != -np.inf or beam == 1
            ]
            for n, sequence in enumerate(zip(_unpadded(labels), totals.tolist(), strict=True))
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
        targets, counts = self._labels_for(x, scores, labels, label_lengths)
        results = self._call("ctc_align", scores.x, targets, scores.lengths, counts)
        paths, by_frame, totals = yield from read_all(results)
        alignments = [
            Alignment(path, each, score, self._settings.blank)
            for path, each, score in zip(paths, by_frame, totals.tolist(), strict=True)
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
        _, batch = check_scores(self._settings, x, lengths)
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


def _unpadded(results: NDArray[np.int32]) -> Any:
    """How many entries of the last axis come before the -1s, as nested lists."""
    return (results >= 0).sum(-1, np.int32).tolist()
