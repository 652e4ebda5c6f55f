"""Puts a member's drawn values on the server, calls it, and holds it to its formula."""

import contextlib
import itertools

import numpy as np

import seqwire
from helpers.compare import TOLERANCE, assert_close
from helpers.draws import Elements, Structured, is_floating
from helpers.layouts import Placed, assert_unchanged


@contextlib.contextmanager
def case(*description):
    """Say which turn of a loop failed."""
    try:
        yield
    except BaseException as error:
        error.add_note(f"In the case {description}")
        raise


class Stage:
    """A member's target and arguments on the server. Arrays take the layouts in turn, from the
    target on. In the layout "host" an operand stays an array."""

    def __init__(self, gpu, values, dtype, layouts=("inner",), index_dtype="int32"):
        self._gpu, self._dtype, self._index_dtype = gpu, dtype, index_dtype
        self._layouts = itertools.cycle(layouts)
        self.written = {}  # The target, and `dst` if there is one.
        self.operands = []
        self.arguments = {name: self._place(value, name) for name, value in values.items()}
        self.target = self.arguments.pop("t")

    def _place(self, value, name=None):
        if isinstance(value, Structured):
            made = getattr(self._gpu, value.kind)(*map(self._place, value.parts))
            return made.T if value.transposed else made
        if isinstance(value, Elements):
            return list(zip(*(part.tolist() for part in value), strict=True))
        if isinstance(value, list):
            return list(map(self._place, value))
        if not isinstance(value, np.ndarray):
            return value
        layout = next(self._layouts)
        dtype = self._dtype if is_floating(value) else self._index_dtype
        if name in ("t", "dst"):
            self.written[name] = placed = Placed(self._gpu, value, dtype, layout)
        elif layout == "host":
            return value.astype(dtype)
        else:
            self.operands.append(placed := Placed(self._gpu, value, dtype, layout))
        return placed.tensor


def check_result(result, expected, dtype, tolerance, close=assert_close):
    """Compare what a member returned, in type and in value."""
    if isinstance(expected, tuple):
        for each, wanted in zip(result, expected, strict=True):
            check_result(each, wanted, dtype, tolerance, close)
        return
    if isinstance(expected, np.ndarray):
        assert isinstance(result, seqwire.Tensor)
        assert result.dtype == (dtype if is_floating(expected) else expected.dtype.name)
    else:
        assert type(result) is type(expected)
    close(result, expected, tolerance, "the result")


def check(gpu, member, values, dtype, layouts, index_dtype="int32", close=assert_close):
    """Call the member, and compare all that it could have touched with the formula."""
    stage = Stage(gpu, values, dtype, layouts, index_dtype)
    result = member.call(stage.target, stage.arguments)
    reads = {name: placed.fetch() for name, placed in stage.written.items()}
    assert_unchanged(*stage.operands)
    outcome = member.expect(values)
    tolerance = 0 if "exact" in member.tags else TOLERANCE[dtype]
    for name, expected in [("t", outcome.after), ("dst", outcome.dst)]:
        if expected is not None:
            close(reads[name](), expected, tolerance, name)
        elif name in reads:
            np.testing.assert_array_equal(reads[name](), values[name])
    if outcome.returns is None:
        assert result is stage.target
    else:
        check_result(result, outcome.returns, dtype, tolerance, close)
