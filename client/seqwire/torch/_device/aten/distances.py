"""Distances between rows, and bilinear forms. They hold every pair's differences at once."""

import math

import torch
from torch import Tensor

from seqwire.torch._device.lowerings import decomposed, lowers
from seqwire.torch._device.promotion import wide

decomposed("_euclidean_dist")


def _differences(a: Tensor, b: Tensor) -> Tensor:
    return wide(a).unsqueeze(-2) - wide(b).unsqueeze(-3)


def _norms(differences: Tensor, p: float) -> Tensor:
    if not differences.shape[-1]:
        return differences.sum(-1)
    norms: Tensor = torch.linalg.vector_norm(differences, p, -1)
    return norms


@lowers("_cdist_forward")
def _cdist(a: Tensor, b: Tensor, p: float, _: int | None = None) -> Tensor:
    return _norms(_differences(a, b), p).to(a.dtype)


@lowers("_cdist_backward")
def _cdist_backward(dy: Tensor, a: Tensor, b: Tensor, p: float, _: Tensor | None = None) -> Tensor:
    differences = _differences(a, b)
    sizes, norms = differences.abs(), _norms(differences, p)[..., None]
    rates = sizes == norms if p == math.inf else (sizes / norms) ** (p - 1)
    slopes = (differences.sign() * rates).where((sizes != 0) & (p != 0), 0)
    return torch.sum(slopes * dy[..., None], -2).to(a.dtype)


def _pairs(x: Tensor) -> Tensor:
    """The flat places above the diagonal of a matrix of the distances between x's rows."""
    rows, columns = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.add(columns, rows, alpha=len(x))


@lowers("_pdist_forward")
def _pdist(x: Tensor, p: float) -> Tensor:
    return _cdist(x, x, p).flatten().index_select(0, _pairs(x))


@lowers("_pdist_backward")
def _pdist_backward(dy: Tensor, x: Tensor, p: float, _: Tensor) -> Tensor:
    upper = dy.new_zeros(len(x) ** 2).scatter_(0, _pairs(x), dy).view(len(x), len(x))
    return _cdist_backward(upper + upper.T, x, x, p)


@lowers("_trilinear")
def _trilinear(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    a_lacks: list[int],
    b_lacks: list[int],
    c_lacks: list[int],
    summed: list[int],
    _: int,
) -> Tensor:
    rank = a.dim() + len(a_lacks)
    *given, kept = (
        "".join(chr(ord("a") + n) for n in range(rank) if n not in {k % rank for k in lacks})
        for lacks in (a_lacks, b_lacks, c_lacks, summed)
    )
    factors = [wide(x) if x.is_floating_point() else x for x in (a, b, c)]
    return torch.einsum(f"{','.join(given)}->{kept}", *factors).to(a.dtype)
