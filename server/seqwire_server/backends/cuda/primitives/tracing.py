"""Turns a formula in NumPy into CUDA C++, by calling it on symbols."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from seqwire._shared.operations.primitives import Formula

_FUNCTIONS = """
    ceil copysign cos cosh exp exp2 expm1 floor hypot isinf isnan log log10 log1p maximum
    minimum rint sign signbit sin sinh sqrt tan tanh trunc
"""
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
    "bitwise_and": "both({}, {})",
    "bitwise_or": "either({}, {})",
    "bitwise_xor": "({} ^ {})",
    "left_shift": "shifted_left({}, {})",
    "right_shift": "shifted_right({}, {})",
    "floor_divide": "floor_quotient({}, {})",
    "remainder": "floor_remainder({}, {})",
    "fmod": "trunc_remainder({}, {})",
    "absolute": "magnitude({})",
    "arctan2": "atan2({}, {})",
    **{f"arc{name}": f"a{name}({{}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "log2": "quick_log2({})",
    "power": "raised({}, {})",
    **{name: f"{name}({', '.join(['{}'] * getattr(np, name).nin)})" for name in _FUNCTIONS.split()},
}
REDUCTIONS = {"sum": "Total", "prod": "Product", "max": "Largest", "min": "Smallest"}


class Code(NamedTuple):
    """An expression in the inputs x0[at], x1[at], ..., and the statements that come before it:
    the reductions, and what follows from them and from numbers alone."""

    formula: str
    reductions: str


class _Symbol(NDArrayOperatorsMixin):
    """An expression. A part that is used twice is written twice, and the compiler merges them.

    It would not merge them across a line's elements. So what is the same for all gets a name.
    """

    def __init__(self, text: str, reductions: dict[str, str], varies: bool = True) -> None:
        self.text = text
        self.varies = varies  # Along a line.
        self._reductions = reductions  # The name of each so far, by its code.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object) -> "_Symbol":
        if (spelling := _SPELLINGS.get(ufunc.__name__)) is None:
            raise TypeError(f"np.{ufunc.__name__} has no CUDA spelling yet; add it to {__name__}")
        return self._derive(spelling, *inputs)

    def apply(self, function: str, *inputs: object) -> "_Symbol":
        """A function of `functions.py`, by its name in CUDA."""
        return self._derive(f"{function}({', '.join(['{}'] * len(inputs))})", *inputs)

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        if function is not np.where:
            return NotImplemented
        return self._derive("({} ? {} : {})", *inputs)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on an element; use np.where")

    def sum(self, axis: int, keepdims: bool) -> "_Symbol":
        return self._reduce("sum", axis, keepdims)

    def prod(self, axis: int, keepdims: bool) -> "_Symbol":
        return self._reduce("prod", axis, keepdims)

    def mean(self, axis: int, keepdims: bool) -> "_Symbol":
        return self._derive("({} / place.length)", self.sum(axis, keepdims))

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
        return self._name(
            f"place.reduce({REDUCTIONS[kind]}(), [&](At at) {{ return {self.text}; }})"
        )

    def _derive(self, spelling: str, *inputs: object) -> "_Symbol":
        code = spelling.format(*map(_spell, inputs))
        varies = any(isinstance(each, _Symbol) and each.varies for each in inputs)
        if varies or not self._reductions:
            return _Symbol(code, self._reductions, varies)
        return self._name(code)

    def _name(self, code: str) -> "_Symbol":
        name = self._reductions.setdefault(code, f"r{len(self._reductions)}")
        return _Symbol(name, self._reductions, varies=False)


def _spell(value: object) -> str:
    """An int stays one, so that a formula can give positions."""
    if isinstance(value, _Symbol):
        return value.text
    if isinstance(value, float):
        return f"Real({str(value).replace('inf', 'INFINITY') if math.isinf(value) else value})"
    return str(value)


@functools.cache
def trace(formula: Formula, numbers: tuple[bool, ...]) -> Code:
    """`numbers` says of each input whether it is a number, rather than an array."""
    reductions: dict[str, str] = {}
    inputs = (
        _Symbol(f"x{index}.value" if number else f"x{index}[at]", reductions, varies=not number)
        for index, number in enumerate(numbers)
    )
    result = formula(*inputs)
    statements = (f"const auto {name} = {code};" for code, name in reductions.items())
    return Code(result.text, " ".join(statements))
