"""Members that treat each run of columns as a group."""

import numpy as np

from seqwire._shared.checks import invalid
from seqwire._shared.operations.matrix.arithmetic import equal_element_mask
from seqwire._shared.operations.matrix.members import RC, RK, divides, line_max, member, times
from seqwire._shared.operations.parameters import Array, Real
from seqwire._shared.operations.primitives import Formula, Picked, Primitives
from seqwire._shared.operations.table import Arguments, Hook


def _grouped(name: str, wide: str, narrow: str) -> Hook:
    def rule(arguments: Arguments) -> None:
        sizes = arguments["sizes"]
        if not divides(sizes[narrow], sizes[wide]):
            relation = "a multiple" if narrow == "C" else "a divisor"
            expected = f"{relation} of {sizes['C']} as its number of columns"
            raise invalid(f"{name}.shape", arguments[name].shape, expected)
        if not arguments.get("power", 0) >= 0:
            raise invalid("power", arguments["power"], "0 or more")

    return rule


def _reduce_groups(
    device: Primitives, formula: Formula, t: Array, src: Array, *scalars: float
) -> None:
    if t.size:
        size, (down, across) = src.shape[1] // t.shape[1], src.strides
        groups = device.restride(src, (*t.shape, size), (down, across * size, across))
        device.lines(formula, t[:, :, None], groups, *scalars)


def _spread(device: Primitives, t: Array, *narrow: Array) -> list[Picked]:
    """Narrow matrices with each column repeated over its group."""
    count = narrow[0].shape[1]
    cols = np.arange(count, dtype=np.int32).repeat(t.shape[1] // max(count, 1))
    table = device.from_host(cols)
    return [Picked(each, cols=table) for each in narrow]


def _count(x: Array) -> Array:
    return np.where(x == 0, 0.0, 1.0).sum(-1, keepdims=True)


def _norm_1(x: Array) -> Array:
    return np.abs(x).sum(-1, keepdims=True)


def _norm_infinity(x: Array) -> Array:
    return np.abs(x).max(-1, keepdims=True)


def _unit(x: Array, tiny: Array) -> Array:
    """A scale under which no power of a group overflows, and not all underflow."""
    return np.minimum(np.maximum(_norm_infinity(x), tiny), 1 / tiny)


def _norm_2(x: Array, tiny: Array) -> Array:
    unit = _unit(x, tiny)
    shares = x * (1 / unit)
    return unit * np.sqrt((shares * shares).sum(-1, keepdims=True))


def _norm(x: Array, tiny: Array, power: Array) -> Array:
    unit = _unit(x, tiny)
    total = np.exp2(power * np.log2(np.abs(x) * (1 / unit))).sum(-1, keepdims=True)
    return unit * np.exp2(np.log2(total) * (1 / power))


@member(rule=_grouped("src", "K", "C"))
def group_max(device: Primitives, self: RC, src: RK) -> None:
    _reduce_groups(device, line_max, self, src)


@member(rule=_grouped("src", "K", "C"))
def group_pnorm(device: Primitives, self: RC, src: RK, power: Real) -> None:
    tiny = float(np.finfo(self.dtype).tiny)
    if plain := {0: _count, 1: _norm_1, np.inf: _norm_infinity}.get(power):
        _reduce_groups(device, plain, self, src)
    elif power == 2:
        _reduce_groups(device, _norm_2, self, src, tiny)
    else:
        _reduce_groups(device, _norm, self, src, tiny, power)


def _slope_1(x: Array, y: Array, d: Array) -> Array:
    return d * np.sign(x)


def _slope_2(x: Array, y: Array, d: Array) -> Array:
    return np.where(y == 0, 0, d * (x / y))


def _slope_infinity(x: Array, y: Array, d: Array) -> Array:
    return np.where(np.abs(x) == y, d * np.sign(x), 0)


def _slope(x: Array, y: Array, d: Array, power: Array) -> Array:
    slope = np.where(x < 0, -d, d) * np.exp2((power - 1) * np.log2(np.abs(x / y)))
    return np.where(y == 0, 0, slope)


@member(rule=_grouped("out_value", "C", "K"))
def diff_group_pnorm(
    device: Primitives, self: RC, in_value: RC, out_value: RK, out_deriv: RK, power: Real
) -> None:
    spread = _spread(device, self, out_value, out_deriv)
    if plain := {1: _slope_1, 2: _slope_2, np.inf: _slope_infinity}.get(power):
        device.map(plain, self, in_value, *spread)
    else:
        device.map(_slope, self, in_value, *spread, power)


@member(rule=_grouped("output", "C", "K"))
def group_max_deriv(device: Primitives, self: RC, input: RC, output: RK) -> None:
    device.map(equal_element_mask, self, input, *_spread(device, self, output))


@member(rule=_grouped("src", "C", "K"))
def mul_rows_group_mat(device: Primitives, self: RC, src: RK) -> None:
    device.map(times, self, self, *_spread(device, self, src))
