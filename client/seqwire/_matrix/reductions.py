"""Members that reduce a matrix to a number, or to one for each row.

A number is waited for. With `resident=True` it comes at once, as a tensor with no axes.
"""

# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from typing import Any, Literal, TypeVar, cast, overload

import numpy as np

from seqwire._matrix.call import Members
from seqwire._mode import Awaited, Later, Mode
from seqwire._tensor.tensor import Tensor, TensorLike

_N = TypeVar("_N", float, bool)


def _deliver(result: Tensor, resident: bool, kind: type[_N]) -> _N | Tensor:
    if resident:
        return result
    number: _N = result._converted(lambda value: kind(value.item()))
    return number


class Reductions(Members[Mode]):
    __slots__ = ()

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy would take the members of these names for its own, and pass them `axis`."""
        if function in (np.sum, np.max, np.min, np.amax, np.amin) and args:
            args = np.asarray(args[0]), *args[1:]
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)

    @overload
    def sum(self: Reductions[Awaited], *, resident: Literal[False] = False) -> Later[float]: ...
    @overload
    def sum(self, *, resident: Literal[False] = False) -> float: ...
    @overload
    def sum(self, *, resident: Literal[True]) -> Tensor[Mode]: ...
    def sum(self, *, resident: bool = False) -> float | Later[float] | Tensor:
        """Return the sum of all elements."""
        return _deliver(self._call("sum"), resident, float)

    @overload
    def max(self: Reductions[Awaited], *, resident: Literal[False] = False) -> Later[float]: ...
    @overload
    def max(self, *, resident: Literal[False] = False) -> float: ...
    @overload
    def max(self, *, resident: Literal[True]) -> Tensor[Mode]: ...
    def max(self, *, resident: bool = False) -> float | Later[float] | Tensor:
        """Return the largest element, or NaN if there is one."""
        return _deliver(self._call("max"), resident, float)

    @overload
    def min(self: Reductions[Awaited], *, resident: Literal[False] = False) -> Later[float]: ...
    @overload
    def min(self, *, resident: Literal[False] = False) -> float: ...
    @overload
    def min(self, *, resident: Literal[True]) -> Tensor[Mode]: ...
    def min(self, *, resident: bool = False) -> float | Later[float] | Tensor:
        """Return the smallest element, or NaN if there is one."""
        return _deliver(self._call("min"), resident, float)

    @overload
    def frobenius_norm(
        self: Reductions[Awaited], *, resident: Literal[False] = False
    ) -> Later[float]: ...
    @overload
    def frobenius_norm(self, *, resident: Literal[False] = False) -> float: ...
    @overload
    def frobenius_norm(self, *, resident: Literal[True]) -> Tensor[Mode]: ...
    def frobenius_norm(self, *, resident: bool = False) -> float | Later[float] | Tensor:
        """Return sqrt(sum(self ** 2))."""
        return _deliver(self._call("frobenius_norm"), resident, float)

    @overload
    def trace(
        self: Reductions[Awaited], check_square: bool = True, *, resident: Literal[False] = False
    ) -> Later[float]: ...
    @overload
    def trace(self, check_square: bool = True, *, resident: Literal[False] = False) -> float: ...
    @overload
    def trace(self, check_square: bool = True, *, resident: Literal[True]) -> Tensor[Mode]: ...
    def trace(
        self, check_square: bool = True, *, resident: bool = False
    ) -> float | Later[float] | Tensor:
        """Return the sum of self[i, i]."""
        return _deliver(self._call("trace", check_square), resident, float)

    @overload
    def is_unit(
        self: Reductions[Awaited], tol: float = 0.001, *, resident: Literal[False] = False
    ) -> Later[bool]: ...
    @overload
    def is_unit(self, tol: float = 0.001, *, resident: Literal[False] = False) -> bool: ...
    @overload
    def is_unit(self, tol: float = 0.001, *, resident: Literal[True]) -> Tensor[Mode]: ...
    def is_unit(self, tol: float = 0.001, *, resident: bool = False) -> bool | Later[bool] | Tensor:
        """Return whether sum((self - I) ** 2) <= tol * R."""
        return _deliver(self._call("is_unit", tol), resident, bool)

    @overload
    def approx_equal(
        self: Reductions[Awaited],
        other: TensorLike,
        tol: float = 0.01,
        *,
        resident: Literal[False] = False,
    ) -> Later[bool]: ...
    @overload
    def approx_equal(
        self, other: TensorLike, tol: float = 0.01, *, resident: Literal[False] = False
    ) -> bool: ...
    @overload
    def approx_equal(
        self, other: TensorLike, tol: float = 0.01, *, resident: Literal[True]
    ) -> Tensor[Mode]: ...
    def approx_equal(
        self, other: TensorLike, tol: float = 0.01, *, resident: bool = False
    ) -> bool | Later[bool] | Tensor:
        """Return whether norm(self - other) <= tol * norm(self), in the Frobenius norm."""
        return _deliver(self._call("approx_equal", other, tol), resident, bool)

    def find_row_max_id(self) -> Tensor[Mode]:
        """Return each row's first largest column, ignoring NaN; -1 if none is over -1e21."""
        return cast("Tensor[Mode]", self._call("find_row_max_id"))
