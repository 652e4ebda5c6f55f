"""Matrix products."""

from typing import Any

import torch
from torch import Tensor

from seqwire.torch._device.calls import ops
from seqwire.torch._device.lowerings import lowers
from seqwire.torch._device.state import setting


@setting
def precision() -> str:
    return "fast" if torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32" else "exact"


def _product(a: Tensor, b: Tensor, ranks: tuple[int, int], bias: Tensor | None = None) -> Tensor:
    if (a.dim(), b.dim()) != ranks or a.shape[:-2] != b.shape[:-2]:
        shapes = f"{list(a.shape)} and {list(b.shape)}"
        raise RuntimeError(f"expected factors of {ranks[0]} and {ranks[1]} axes, but got {shapes}")
    if a.dtype != b.dtype:
        raise RuntimeError(f"expected factors of the same dtype, but got {a.dtype} and {b.dtype}")
    if a.shape[-1] != b.shape[-min(b.dim(), 2)]:
        shapes = " and ".join("x".join(map(str, each.shape)) for each in (a, b))
        raise RuntimeError(f"mat1 and mat2 shapes cannot be multiplied ({shapes})")
    if a.is_floating_point():
        return ops.matmul(a, b, bias, precision())  # type: ignore[no-any-return]
    terms = a * b if b.dim() == 1 else a.unsqueeze(-2) * b.mT.unsqueeze(-3)
    product: Tensor = ops.sum(terms, -1).to(a.dtype)
    return product if bias is None else product + bias


def _lower(name: str, added: str, ranks: tuple[int, int]) -> None:
    @lowers(name)
    def plain(a: Tensor, b: Tensor) -> Tensor:
        return _product(a, b, ranks)

    @lowers(added)
    def with_sum(c: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
        if alpha == beta == 1:
            return _product(a, b, ranks, c)
        product = _product(a, b, ranks)
        c = c.expand(product.shape)
        alpha, beta = (x if c.is_floating_point() else int(x) for x in (alpha, beta))
        return torch.add(beta * c, product, alpha=alpha) if beta else alpha * product


_lower("mm", "addmm", (2, 2))
_lower("bmm", "baddbmm", (3, 3))
_lower("mv", "addmv", (2, 1))
_lower("dot vdot", "", (1, 1))


@lowers("addbmm")
def _addbmm(c: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    return torch.addmm(c, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)
