"""PyTorch's CTC loss and torchaudio's forced alignment."""

from functools import partial
from typing import Any, NoReturn

import torch

from seqwire._ctc.descriptor import Ctc
from seqwire._session.session import Session
from seqwire._shared.operations.ctc import REDUCTIONS
from seqwire.torch import _transforms
from seqwire.torch._autograd import Gradients, first_order, uncompiled
from seqwire.torch._placement import Placed, Placement
from seqwire.torch._targets import Batch, Lengths, prepare


@uncompiled
def ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    session: Session | None = None,
) -> torch.Tensor:
    """`torch.nn.functional.ctc_loss`, computed by the server of `session`.

    The gradient is the true derivative, which is PyTorch's once it has passed a `log_softmax`.
    It is 0 for targets that cannot be aligned. 16-bit scores give a float32 loss.
    """
    given = log_probs, targets, input_lengths, target_lengths
    return _loss("ctc_loss", Placement(session), *given, blank, reduction, zero_infinity)


def _loss(
    name: str,
    placement: Placement,
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> torch.Tensor:
    given = log_probs, targets, input_lengths, target_lengths
    if _transforms.is_recording():
        _transforms.warn_recorded(name)
        return torch.nn.functional.ctc_loss(*given, blank, reduction, zero_infinity)
    _transforms.check_not_symbolic(name, *given)
    _transforms.check_not_transformed(name)
    if reduction not in REDUCTIONS:
        raise ValueError(f"{reduction} is not a valid value for reduction")
    unbatched = log_probs.dim() == 2
    scores = log_probs.unsqueeze(1) if unbatched else log_probs
    batch = prepare(scores, targets, input_lengths, target_lengths, blank)
    ctc = Ctc(placement.session, input="log_probs", blank=batch.blank, zero_infinity=zero_infinity)
    wide = batch.scores.to(torch.promote_types(scores.dtype, torch.float32))
    tracked = torch.is_grad_enabled() and wide.requires_grad
    losses: torch.Tensor = _Losses.apply(wide, name, batch, ctc, tracked)
    if reduction == "mean":
        return (losses / batch.label_lengths.clamp(min=1)).mean()
    return losses.sum() if reduction == "sum" or unbatched else losses


class CTCLoss(Placed, torch.nn.CTCLoss):
    """`torch.nn.CTCLoss`, computed by the server of `session`. See `ctc_loss`."""

    def __init__(
        self,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        *,
        session: Session | None = None,
    ) -> None:
        super().__init__(blank, reduction, zero_infinity)
        self._placement = Placement(session)

    def _public_name(self) -> str:
        return "CTCLoss"

    @uncompiled
    def forward(
        self,
        log_probs: torch.Tensor,
        targets: torch.Tensor,
        input_lengths: Lengths,
        target_lengths: Lengths,
    ) -> torch.Tensor:
        given = log_probs, targets, input_lengths, target_lengths
        options = self.blank, self.reduction, self.zero_infinity
        return _loss("CTCLoss", self._placement, *given, *options)


@uncompiled
def forced_align(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: torch.Tensor | None = None,
    target_lengths: torch.Tensor | None = None,
    blank: int = 0,
    *,
    session: Session | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`torchaudio.functional.forced_align` for a batch of any size, by the server of `session`.

    Args:
        log_probs: [batch, frames, classes].
        targets: [batch, longest].

    Returns each frame's class on the best path and its log-probability, both [batch, frames].
    Past a sequence's length they are the blank and 0.
    """
    if _transforms.is_recording():
        advice = "PyTorch has no such operator: call it on the graph's output"
        _transforms.refuse("forced_align", "tracing or export", advice)
    given = log_probs, targets, input_lengths, target_lengths
    _transforms.check_not_symbolic("forced_align", *given)
    if (log_probs.dim(), targets.dim()) != (3, 2):
        got = f"{log_probs.dim()}-D and {targets.dim()}-D"
        raise RuntimeError(f"Expected log_probs to be 3-D and targets 2-D, got {got}")
    count, frames, _ = log_probs.shape
    batch = prepare(
        log_probs.detach().transpose(0, 1),
        targets,
        [frames] * count if input_lengths is None else input_lengths,
        [targets.shape[1]] * count if target_lengths is None else target_lengths,
        blank,
    )
    # Within vmap, a call whose arguments are not mapped is an ordinary one.
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, (batch.scores, batch.labels))):
        _transforms.check_not_transformed("forced_align")
    ctc = Ctc(Placement(session).session, input="log_probs", blank=batch.blank)
    alignments = ctc.align(batch.scores, batch.labels, batch.input_lengths, batch.label_lengths)
    columns = torch.full((count, frames), batch.blank)
    for n, alignment in enumerate(alignments):
        if not alignment.score > -torch.inf:
            raise RuntimeError(
                f"Sequence {n} has no alignment: its targets are too long for CTC, "
                "or log_probs has NaN or -inf on every path"
            )
        columns[n, : len(alignment.path)] = torch.from_numpy(alignment.path)
    paths = batch.classes.gather(1, columns)
    padding = torch.arange(frames) >= batch.input_lengths[:, None]
    scores = log_probs.gather(2, paths[..., None])[..., 0].masked_fill(padding, 0)
    return paths.to(targets.dtype, copy=True), scores  # The scores' backward pass needs `paths`.


# Scripting asks a function for a stand-in before it compiles it.
vars(ctc_loss)["__prepare_scriptable__"] = partial(_transforms.refuse_script, "ctc_loss")
vars(forced_align)["__prepare_scriptable__"] = partial(
    _transforms.refuse, "forced_align", "torch.jit.script", "Call it on the script's output"
)


class _Losses(torch.autograd.Function):
    """Each sequence's loss. The gradient comes with it, so backward costs no round trip."""

    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, name: str, batch: Batch, ctc: Ctc, tracked: bool
    ) -> torch.Tensor:
        ctx.caller = name
        result = ctc.loss(x, batch.labels, batch.input_lengths, batch.label_lengths, grad=tracked)
        losses = result.loss.fetch()
        if result.grad is not None:
            ctx.save_for_backward(x, torch.from_numpy(result.grad.numpy()))
        return torch.from_numpy(losses.result())

    @staticmethod
    def jvp(ctx: Any, *_: torch.Tensor | None) -> NoReturn:
        _transforms.refuse_forward_mode(ctx.caller)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> Gradients:
        _transforms.check_not_transformed(ctx.caller)
        x, gradient = ctx.saved_tensors
        (scaled,) = first_order(lambda: (gradient * upstream[:, None],), x, upstream)
        return scaled, None, None, None, None
