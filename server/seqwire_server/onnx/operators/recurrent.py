"""LSTM, GRU and RNN.

With constant weights and PyTorch's equations, a node is one call of `rnn_forward`. Any other is
written out step by step.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from seqwire._shared import checks
from seqwire._shared.checks import unsupported
from seqwire._shared.operations.rnn import describe_pass
from seqwire._shared.settings.rnn import GATES, RnnSettings
from seqwire_server.onnx.operators.elementwise import FORMULAS
from seqwire_server.onnx.operators.products import matmul
from seqwire_server.onnx.operators.shapes import stacked
from seqwire_server.onnx.operators.table import OPERATORS, operator
from seqwire_server.onnx.values import (
    Value,
    apply,
    concatenate,
    filled,
    permute,
    reshape,
    selected,
    sliced,
    transposed,
    where,
)

MAX_WRITTEN_STEPS = 1000

_USUAL = {"lstm": ["Sigmoid", "Tanh", "Tanh"], "gru": ["Sigmoid", "Tanh"], "tanh": ["Tanh"]}
_OUR_ORDER = {"lstm": (0, 2, 3, 1), "gru": (1, 0, 2)}  # Of ONNX's gates i o f c, and z r h.
_ACTIVATIONS = "Relu Tanh Sigmoid LeakyRelu ThresholdedRelu HardSigmoid Elu Softsign Softplus"


class _Direction(NamedTuple):
    """The weights of one direction, under our layers' names, and its equations."""

    weight_ih: Value
    weight_hh: Value
    bias_ih: Value
    bias_hh: Value
    peepholes: Value | None
    activations: list[Callable[[Value], Value]]


def _recurrent(
    cell: str,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    checks.choice("direction", direction, ("forward", "reverse", "bidirectional"))
    count, size, usual = 1 + (direction == "bidirectional"), r.shape[2], _USUAL[cell]
    rows = GATES[cell] * size
    b = b or filled((count, 2 * rows), 0, x.dtype)
    for name, each, shape in (
        ("W", w, (rows, x.shape[2])),
        ("R", r, (rows, size)),
        ("B", b, (2 * rows,)),
    ):
        checks.matches(name, each, (count, *shape), x.dtype)
    if layout:
        x, h, c = (each and permute(each, (1, 0, 2)) for each in (x, h, c))  # type: ignore[assignment]
    zeros = filled((count, x.shape[1], size), 0, x.dtype)
    states = [each or zeros for each in (h, c)][: 1 + (cell == "lstm")]
    for each in states:
        checks.matches("an initial state", each, zeros.shape, x.dtype)
    names = (activations or usual * count)[: len(usual) * count]
    functions = _activations(names, activation_alpha or [], activation_beta or [], clip)
    directions = [
        _Direction(
            selected(w, 0, n),
            selected(r, 0, n),
            sliced(selected(b, 0, n), 0, 0, rows),
            sliced(selected(b, 0, n), 0, rows, None),
            peepholes and selected(peepholes, 0, n),
            functions[n * len(usual) :],
        )
        for n in range(count)
    ]
    cell = "relu" if names == ["Relu"] * count else cell
    is_usual = (cell == "relu" or names == usual * count) and (cell != "gru" or linear_before_reset)
    is_plain = not (peepholes or input_forget) and clip is None and direction != "reverse"
    if is_usual and is_plain and all(each.is_constant for each in (w, r, b)) and x.size:
        y, *finals = _on_kernels(cell, x, lengths, states, directions)
    else:
        checks.integer("the frames, without our kernels,", x.shape[0], 1, MAX_WRITTEN_STEPS)
        step = functools.partial(_step, cell, bool(input_forget or linear_before_reset))
        passes = [
            _written_out(
                step,
                x,
                lengths,
                [selected(each, 0, n) for each in states],
                own,
                n > 0 or direction == "reverse",
            )
            for n, own in enumerate(directions)
        ]
        y, *finals = (stacked(each, 0) for each in zip(*passes, strict=True))
        y = permute(y, (1, 0, 2, 3))
    if layout:
        return [permute(y, (2, 0, 1, 3)), *(permute(each, (1, 0, 2)) for each in finals)]
    return [y, *finals]


for _name, _cell in ("LSTM", "lstm"), ("GRU", "gru"), ("RNN", "tanh"):
    operator(_name)(functools.partial(_recurrent, _cell))


def _pieces(x: Value, axis: int, count: int) -> list[Value]:
    size = x.shape[axis] // count
    return [sliced(x, axis, n * size, (n + 1) * size) for n in range(count)]


def _activations(
    names: list[str], alphas: list[float], betas: list[float], clip: float | None
) -> list[Callable[[Value], Value]]:
    """Each takes the next of those numbers, if it has such a parameter."""
    functions, numbers = [], {"alpha": alphas[:], "beta": betas[:]}
    for name in names:
        if name not in _ACTIVATIONS.split():
            raise unsupported("an activation", name, ", ".join(_ACTIVATIONS.split()))
        taken = OPERATORS[name].parameters
        own = {key: left.pop(0) for key, left in numbers.items() if left and key in taken}
        functions.append(
            functools.partial(_clipped, functools.partial(FORMULAS[name], **own), clip)
        )
    return [*functions]


def _clipped(function: Callable[[Value], Value], clip: float | None, x: Value) -> Value:
    return function(x if clip is None else apply("clamp", x, -clip, clip))


def _on_kernels(
    cell: str, x: Value, lengths: Value | None, states: list[Value], directions: list[_Direction]
) -> list[Value]:
    """The value's inputs are its `operands`, and then the layer's parameters in their order."""
    count, size = len(directions), states[0].shape[2]
    settings = RnnSettings(
        cell=cell, input_size=x.shape[2], hidden_size=size, bidirectional=count == 2, dtype=x.dtype
    )
    weights = [
        concatenate([_pieces(each, 0, GATES[cell])[n] for n in _OUR_ORDER.get(cell, (0,))], 0)
        for own in directions
        for each in own[:4]
    ]
    given = dict(zip(("x", "h", "c"), (x, *states), strict=False)) | (
        {"lengths": lengths} if lengths else {}
    )
    made = describe_pass(settings, x, lengths).y
    y = Value(
        "rnn_forward",
        [*given.values(), *weights],
        *made,
        operands=tuple(given),
        cell=cell,
        directions=count,
    )
    finals = [
        Value("result", [y], each.shape, each.dtype, index=n) for n, each in enumerate(states, 1)
    ]
    return [permute(reshape(y, (*x.shape[:2], count, size)), (0, 2, 1, 3)), *finals]


def _written_out(
    step: Callable[..., list[Value]],
    x: Value,
    lengths: Value | None,
    states: list[Value],
    own: _Direction,
    is_reversed: bool,
) -> list[Value]:
    gates, outputs = matmul(x, transposed(own.weight_ih)) + own.bias_ih, {}
    for frame in range(x.shape[0])[:: -1 if is_reversed else 1]:
        new = step(own, selected(gates, 0, frame), *states)
        outputs[frame] = new[0]
        if lengths:
            is_real = reshape(lengths, (-1, 1)) > frame
            new = [where(is_real, *pair) for pair in zip(new, states, strict=True)]
            outputs[frame] = where(is_real, outputs[frame], 0)
        states = new
    return [stacked([outputs[frame] for frame in sorted(outputs)], 0), *states]


def _step(
    cell: str, variant: bool, own: _Direction, given: Value, h: Value, *rest: Value
) -> list[Value]:
    """`variant` is an LSTM's input_forget, or a GRU's linear_before_reset."""
    f, *others = own.activations
    recurrent = matmul(h, transposed(own.weight_hh)) + own.bias_hh
    if cell == "gru":
        update, reset, _ = map(f, _pieces(given + recurrent, 1, 3))
        weight, bias = _pieces(own.weight_hh, 0, 3)[2], _pieces(own.bias_hh, 0, 3)[2]
        kept = (
            reset * _pieces(recurrent, 1, 3)[2]
            if variant
            else matmul(reset * h, transposed(weight)) + bias
        )
        return [apply("lerp", others[0](_pieces(given, 1, 3)[2] + kept), h, update)]
    if cell != "lstm":
        return [f(given + recurrent)]
    [c], (enter, out, forget, candidate) = rest, _pieces(given + recurrent, 1, 4)
    peepholes = _pieces(own.peepholes or filled((3,), 0, c.dtype), 0, 3)
    enter = f(enter + peepholes[0] * c)
    forget = apply("subtract", 1, enter) if variant else f(forget + peepholes[2] * c)
    c = forget * c + enter * others[0](candidate)
    return [f(out + peepholes[1] * c) * others[1](c), c]
