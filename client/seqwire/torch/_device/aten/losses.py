"""Losses. `cross_entropy`, `l1_loss`, `kl_div` and the embedding losses are made of others."""

from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.calls import ops
from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.promotion import wide

_Maybe = Tensor | None
_REDUCTIONS = _NONE, _MEAN, _SUM = "none", "mean", "sum"  # PyTorch gives the position.

decomposed("""
    mse_loss mse_loss_backward huber_loss smooth_l1_loss binary_cross_entropy_backward
    soft_margin_loss soft_margin_loss_backward
""")


def _reduced(losses: Tensor, reduction: int, dtype: torch.dtype) -> Tensor:
    name = _REDUCTIONS[reduction]
    return (losses if name == _NONE else losses.mean() if name == _MEAN else losses.sum()).to(dtype)


def _batched(target: Tensor, x: Tensor) -> Tensor:
    if target.dtype not in (torch.int64, torch.uint8):
        raise RuntimeError(f"expected a target of torch.int64, but got {target.dtype}")
    return (target if x.dim() > 1 else target.reshape(1)).long()


@lowers("nll_loss_forward nll_loss2d_forward")
def _nll(x: Tensor, target: Tensor, weight: _Maybe, reduction: int, ignored: int) -> Any:
    given = torch.atleast_2d(x), _batched(target, x), weight, _REDUCTIONS[reduction], ignored
    loss, total_weight = ops.nll_loss(*given)
    return loss if x.dim() > 1 else loss.view(()), total_weight.to(x.dtype)


@lowers("nll_loss_backward nll_loss2d_backward")
def _nll_backward(dy: Tensor, x: Tensor, target: Tensor, weight: _Maybe, *options: Any) -> Any:
    target, classes = _batched(target, x), x.shape[x.dim() > 1]
    name, ignored = _REDUCTIONS[options[0]], options[1]
    dy = dy.reshape(target.shape if name == _NONE else ())
    return ops.nll_loss_backward(dy, target, classes, weight, name, ignored).view(x.shape)


def _chained(dy: Tensor, slopes: Tensor, reduction: int, dtype: torch.dtype) -> Tensor:
    return (slopes * dy / (slopes.numel() if _REDUCTIONS[reduction] == _MEAN else 1)).to(dtype)


@lowers("smooth_l1_loss_backward")
def _smooth_l1_backward(dy: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Any:
    difference = wide(x) - target
    slopes = (difference / beta).clamp(-1, 1) if beta else difference.sign()
    return _chained(dy, slopes, reduction, x.dtype)


@lowers("huber_loss_backward")  # In 16 bits, PyTorch's decomposition writes to a copy of `out`.
def _huber_backward(dy: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Any:
    return _chained(dy, (wide(x) - target).clamp(-delta, delta), reduction, x.dtype)


@lowers("binary_cross_entropy")
def _binary(x: Tensor, target: Tensor, weight: _Maybe, reduction: int) -> Tensor:
    p, target = wide(x), wide(target)
    torch._assert_async(
        ((p >= 0) & (p <= 1)).all(), "all elements of input should be between 0 and 1"
    )
    losses = (target - 1) * (-p).log1p().clamp_min(-100) - target * p.log().clamp_min(-100)
    return _reduced(losses if weight is None else losses * weight, reduction, x.dtype)


@lowers("binary_cross_entropy_with_logits")
def _binary_with_logits(
    x: Tensor, target: Tensor, weight: _Maybe, positive_weight: _Maybe, reduction: int
) -> Tensor:
    logits, labels = wide(x), wide(target)
    log_sigmoid = logits.clamp_max(0) - (-logits.abs()).exp().log1p()
    if positive_weight is not None:
        log_sigmoid = log_sigmoid * ((wide(positive_weight) - 1) * labels + 1)
    losses = (1 - labels) * logits - log_sigmoid
    return _reduced(losses if weight is None else losses * weight, reduction, target.dtype)


def _rows(x: Tensor) -> Tensor:
    return wide(torch.atleast_2d(x))


def _shares(dy: Tensor, rows: Tensor, reduction: int) -> Tensor:
    """The gradient for each row's sum over its classes, as a column."""
    count = rows.numel() if _REDUCTIONS[reduction] == _MEAN else rows.shape[1]
    return wide(dy).reshape(-1, 1) / count


def _margins(
    x: Tensor, target: Tensor, margin: float, weight: _Maybe
) -> tuple[Tensor, Tensor, Any]:
    """By how much each wrong class is within the margin, where the right one is, and its weight."""
    rows, target = _rows(x), target.reshape(-1, 1)
    if len(target) != len(rows):
        raise RuntimeError(f"inconsistent target size, expected {len(rows)} but got {len(target)}")
    is_right = torch.arange(rows.shape[1], device=x.device) == target
    excess = (margin - rows.gather(1, target) + rows).relu().masked_fill(is_right, 0)
    return excess, is_right, 1 if weight is None else weight.reshape(-1)[target]


@lowers("multi_margin_loss")
def _multi_margin(x: Tensor, target: Tensor, p: int, *options: Any) -> Tensor:
    excess, _, weights = _margins(x, target, *options[:2])
    losses = (excess**p * weights).mean(1)
    return _reduced(losses if target.dim() else losses.view(()), options[2], x.dtype)


@lowers("multi_margin_loss_backward")
def _multi_margin_backward(dy: Tensor, x: Tensor, target: Tensor, p: int, *options: Any) -> Tensor:
    excess, is_right, weights = _margins(x, target, *options[:2])
    slopes = (excess.sign() if p == 1 else 2 * excess) * weights * _shares(dy, excess, options[2])
    return torch.where(is_right, -slopes.sum(1, keepdim=True), slopes).view(x.shape).to(x.dtype)


def _label_margins(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The excess [rows, labels, classes], and which class each label is. Labels end at -1."""
    rows, target = _rows(x), torch.atleast_2d(target)
    if target.shape != rows.shape:
        raise RuntimeError(f"inconsistent target size: {list(target.shape)} for {list(x.shape)}")
    classes = torch.arange(rows.shape[1], device=x.device)
    counts = classes < classes.where(target < 0, len(classes)).amin(1, keepdim=True)
    is_class = (target[..., None] == classes) & counts[..., None]
    excess = 1 - rows.gather(1, target * counts)[..., None] + rows[:, None]
    return excess.relu().where(counts[..., None] & ~is_class.any(1, keepdim=True), 0), is_class


@lowers("multilabel_margin_loss_forward")
def _multilabel(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    excess, is_class = _label_margins(x, target)
    losses = excess.sum(1).mean(1).view(x.shape[:-1])
    return _reduced(losses, reduction, x.dtype), is_class.any(1).view(target.shape).to(x.dtype)


@lowers("multilabel_margin_loss_backward")
def _multilabel_backward(
    dy: Tensor, x: Tensor, target: Tensor, reduction: int, _: Tensor
) -> Tensor:
    excess, is_class = _label_margins(x, target)
    counts = excess.sign()
    slopes = counts.sum(1) - (counts.sum(2, keepdim=True) * is_class).sum(1)
    return (slopes * _shares(dy, slopes, reduction)).view(x.shape).to(x.dtype)
