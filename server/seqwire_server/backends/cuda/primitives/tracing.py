"""Turns a formula in NumPy into CUDA C++, by calling it on symbols."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from seqwire._shared.operations.primitives import Formula

_FUNCTIONS = (
    "ceil cos exp exp2 expm1 floor isinf isnan log log1p maximum minimum sign sin sqrt tanh"
)
_SPELLINGS = {
    "add": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "divide": "({} / {})",
    "negative": "(-{})",
    "less": "({} < {})",
    "less_equal": "({} <= {})",
    "greater": "({} > {})",
    "greater_equal": "({} >= {})",
    "equal": "({} == {})",
    "not_equal": "({} != {})",
    "bitwise_and": "({} && {})",
    "bitwise_or": "({} || {})",
    "absolute": "fabs({})",
    "log2": "quick_log2({})",
    "power": "pow({}, {})",
    **{name: f"{name}({', '.join(['{}'] * getattr(np, name).nin)})" for name in _FUNCTIONS.split()},
}
REDUCTIONS = {"sum": "Total", "max": "Largest", "min": "Smallest"}


class Code(NamedTuple):
    """An expression in the inputs x0[at], x1[at], ..., and the reductions that come before it."""

    formula: str
    reductions: str


class _Symbol(NDArrayOperatorsMixin):
    """An expression. A part that is used twice is written twice, and the compiler merges them."""

    def __init__(self, text: str, reductions: dict[str, str]) -> None:
        self.text = text
        self._reductions = reductions  # The name of each so far, by its code.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object) -> "_Symbol":
        if (spelling := _SPELLINGS.get(ufunc.__name__)) is None:
            raise TypeError(f"np.{ufunc.__name__} has no CUDA spelling yet; add it to {__name__}")
        return _Symbol(spelling.format(*map(_spell, inputs)), self._reductions)

    def apply(self, function: str) -> "_Symbol":
        """A function that CUDA has and NumPy lacks."""
        return _Symbol(f"{function}({self.text})", self._reductions)

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        if function is not np.where:
            return NotImplemented
        return _Symbol("({} ? {} : {})".format(*map(_spell, inputs)), self._reductions)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on an element; use np.where")

    def sum(self, axis: int, keepdims: bool) -> "_Symbol":
        return self._reduce("sum", axis, keepdims)

    def mean(self, axis: int, keepdims: bool) -> "_Symbol":
        return _Symbol(f"({self.sum(axis, keepdims).text} / place.length)", self._reductions)

    def max(self, axis: int, keepdims: bool) -> "_Symbol":
        return self._reduce("max", axis, keepdims)

    def argmax(self, axis: int, keepdims: bool) -> "_Symbol":
        """Of a line without NaN."""
        candidate = f"({self.text} == {self.max(axis, keepdims).text} ? at.position() : 0x7fffffff)"
        return _Symbol(candidate, self._reductions).min(axis, keepdims)

    def min(self, axis: int, keepdims: bool) -> "_Symbol":
        return self._reduce("min", axis, keepdims)

    def _reduce(self, kind: str, axis: int, keepdims: bool) -> "_Symbol":
        if axis != -1 or not keepdims:
            raise TypeError("a formula can only reduce with (-1, keepdims=True)")
        code = f"place.reduce({REDUCTIONS[kind]}(), [&](At at) {{ return {self.text}; }})"
        name = self._reductions.setdefault(code, f"r{len(self._reductions)}")
        return _Symbol(name, self._reductions)


def _spell(value: object) -> str:
    """An int stays one, so that a formula can give positions."""
    if isinstance(value, _Symbol):
        return value.text
    if isinstance(value, float):
        return f"Real({str(value).replace('inf', 'INFINITY') if math.isinf(value) else value})"
    return str(value)


@functools.cache
def trace(formula: Formula, count: int) -> Code:
    reductions: dict[str, str] = {}
    result = formula(*(_Symbol(f"x{index}[at]", reductions) for index in range(count)))
    statements = (f"const auto {name} = {code};" for code, name in reductions.items())
    return Code(result.text, " ".join(statements))
