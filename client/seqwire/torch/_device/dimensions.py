"""PyTorch's `dim` arguments, as the table's axes. A tensor without axes counts as having one."""

from collections.abc import Sequence
from typing import TypeAlias

from torch import Tensor

Dims: TypeAlias = int | Sequence[int] | None


def axis_of(x: Tensor, dim: int) -> int:
    rank = max(x.dim(), 1)
    if not -rank <= dim < rank:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], "
            f"but got {dim})"
        )
    return dim % rank


def axes_of(x: Tensor, dims: Dims) -> list[int]:
    """None or an empty list stands for all."""
    axes = [axis_of(x, dim) for dim in ([dims] if isinstance(dims, int) else dims or ())]
    if len({*axes}) < len(axes):
        raise RuntimeError(f"a dim appears multiple times in the list of dims {dims}")
    return axes if axes and x.dim() else list(range(x.dim()))


def with_axis(x: Tensor) -> Tensor:
    return x if x.dim() else x.unsqueeze(0)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A view that broadcasts to a tensor of that rank, and varies along that axis."""
    return vector.reshape(vector.numel(), *[1] * (rank - axis - 1))
