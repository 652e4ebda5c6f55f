"""Turning values into calls.

A view is only a layout. An elementwise value that a single call needs, by way of views and other
such values, is computed within that call. Any other is stored, in the order of its largest operand,
so that a transposed tensor stays transposed.
"""

import functools
import math
from collections.abc import Iterator, Sequence

from seqwire._shared.checks import FLOATS, ITEM_BYTES, Shape
from seqwire._shared.layout import Layout
from seqwire._shared.operations import TABLE
from seqwire._shared.operations.normalization import normalised
from seqwire.errors import InvalidArgumentError
from seqwire_server.onnx.folding import ELEMENTWISE, VIEWS, as_index, formula_of, named_arguments
from seqwire_server.onnx.kernels import (
    Buffer,
    Expression,
    Step,
    Term,
    View,
    fused,
    largest_view,
    product,
    relaid,
)
from seqwire_server.onnx.values import Value, ordered, resized

MAX_TERMS = 48
MAX_PHASES, LEAST_ROWS = 16, 128  # Of a product with overlapping rows, and in each phase.

_USING_OPERANDS_ONCE = {"add", "subtract", "multiply", "divide", "add_scaled", "cast", "where"}


class Schedule:
    """
    Attributes:
        inputs: those that are used, by name.
        outputs: where each lies after the steps.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.inputs: dict[str, Buffer] = {}
        self.outputs: list[View] = []
        self._terms: dict[Value, Term] = {}
        self._results: dict[Value, list[Buffer | None]] = {}

    def build(self, outputs: Sequence[Value]) -> Iterator[None]:
        values = ordered(outputs)
        needers: dict[Value, set[object]] = {each: {None} for each in outputs}
        for value in values[::-1]:
            if value not in needers or (value.is_constant and value.op not in VIEWS):
                continue
            is_passed_on = len(needers[value]) == 1 and (value.op in VIEWS or _is_fusible(value))
            for place, each in enumerate(value.inputs):
                own = value if _takes_expressions(value) else (value, place)
                needers.setdefault(each, set()).update(needers[value] if is_passed_on else [own])
        for value in filter(needers.__contains__, values):
            self._terms[value] = self._term(value)
            if len(needers[value]) > 1 or not (value.op in VIEWS or _is_fusible(value)):
                self._terms[value] = self._stored(value)
            yield None
        self.outputs = [*map(self._stored, outputs)]

    def _term(self, value: Value) -> Term:
        op = value.op
        if op == "result":
            made: Buffer = self._results[value.inputs[0]][value.attributes["index"]]
            return made.whole
        if not value.size and (
            op in VIEWS or op not in TABLE or op in ELEMENTWISE or op == "concatenate"
        ):
            return Buffer(value.shape, value.dtype).whole
        if op in VIEWS:
            return self._view(value)
        if value.is_constant:
            return Buffer(value.shape, value.dtype, value).whole
        if op in ELEMENTWISE:
            return self._expression(value)
        out = Buffer(value.shape, value.dtype)
        if op == "input":
            out = self.inputs.setdefault(value.attributes["name"], out)
        elif op == "concatenate":
            self._concatenate(value, out)
        elif op == "layer_norm":
            x, *affine = value.inputs
            others = (self._operand(each, x.shape, stored=True) for each in affine)
            term = Expression(normalised, (self._terms[x], *others, value.attributes["eps"]))
            self.steps.append(fused("lines", out.whole, term))
        elif op in ("total", "average"):
            term = self._terms[x := value.inputs[0]]  # type: ignore[assignment]
            if op == "average":
                term = Expression(formula_of("multiply", {}), (term, value.size / x.size))
            self.steps.append(fused("total", out.whole, term))
        else:
            return self._call(value, out)
        return out.whole

    def _stored(self, value: Value, *, dense: bool = False) -> View:
        """Compute it now, if it is an expression. If `dense`, it is in row-major order."""
        term = self._terms[value]
        if isinstance(term, View) and (not dense or term.layout.is_dense()):
            return term
        order, like = [*range(value.ndim)], largest_view(term).distinct.layout
        if not dense and like.size == value.size:
            order.sort(key=lambda axis: -abs(like.strides[axis]))
        buffer = Buffer(tuple(value.shape[axis] for axis in order), value.dtype)
        out = View(buffer, buffer.whole.layout.permute(map(order.index, range(value.ndim))))
        self.steps.append(fused("elementwise", out, term))
        self._terms[value] = out
        return out

    def _view(self, value: Value) -> Term:
        [x], change = value.inputs, functools.partial(_viewed, value)
        if value.op in ("expand", "windows"):
            return relaid(self._stored(x, dense=value.op == "windows"), change)
        try:
            return relaid(self._terms[x], change)
        except InvalidArgumentError:  # It is a reshape that strides cannot express.
            if value.is_constant and value.size <= (value.extent or 0):
                return Buffer(value.shape, value.dtype, value).whole
            return relaid(self._stored(x, dense=True), change)

    def _expression(self, value: Value) -> Expression:
        is_fusible, repeats = _is_fusible(value), 1 if value.op in _USING_OPERANDS_ONCE else 2
        has_floats = any(x.dtype in FLOATS and x.number is None for x in value.inputs)
        operands, terms = [], 1
        for x in value.inputs:
            own = getattr(self._terms[x], "terms", 1) * repeats
            is_inlined = is_fusible and x.size == value.size and terms + own <= MAX_TERMS
            stored = not is_inlined or _rounds(x)
            operands.append(self._operand(x, value.shape, stored=stored, as_number=has_floats))
            terms += repeats if stored else own
        return Expression(formula_of(value.op, value.attributes), tuple(operands), terms)

    def _operand(self, x: Value, shape: Shape, *, stored: bool, as_number: bool = True) -> Term:
        if as_number and x.dtype in FLOATS and x.number is not None:
            return float(x.number)
        term = self._stored(x) if stored else self._terms[x]
        return term if x.shape == shape else relaid(term, lambda own: _broadcast(own, shape))

    def _concatenate(self, value: Value, out: Buffer) -> None:
        axis, end = value.attributes["axis"], 0
        for part in value.inputs:
            index = as_index(axis, range(end, end := end + part.shape[axis]))
            self.steps.append(
                fused("elementwise", View(out, out.whole.layout.select(index)), self._terms[part])
            )

    def _call(self, value: Value, out: Buffer) -> View:
        operation, attributes = TABLE[value.op], value.attributes
        given = value.inputs[: len(attributes["operands"])]
        views = [self._stored(x, dense=isinstance(self._terms[x], Expression)) for x in given]
        if value.op == "matmul" and value.size and _has_overlapping_rows(views[0].layout):
            if self._multiply_in_phases(out, *views):
                return out.whole
            views[0] = self._stored(given[0], dense=True)
        if operation.writes:
            self.steps += [fused("elementwise", out.whole, views[0])] * (value.size > 0)
            views[0] = out.whole
        if value.op == "rnn_forward":
            states = [Buffer(x.shape, x.dtype) for x in map(value.operand, "hc") if x]
            results = [out, *states, None, None][:4]
            arguments = named_arguments(value.op, {"operands": attributes["operands"]}, views)
            arguments["layer"] = value
        else:
            arguments = named_arguments(value.op, attributes, views)
            _, made = operation.check(named_arguments(value.op, attributes, given))
            results = [each and Buffer(*each) for each in made]
        self.steps.append(Step(operation, arguments, results))
        self._results[value] = results
        return (results[0] if results and results[0] else out).whole

    def _multiply_in_phases(self, out: Buffer, a: View, b: View) -> bool:
        """BLAS takes no overlapping rows. But if they are windows, every nth is far enough on."""
        *stack, rows, depth = a.layout.shape
        phases = math.ceil(depth / a.layout.strides[-2])
        if phases > MAX_PHASES or rows < LEAST_ROWS * phases or len(b.layout.shape) != 2:
            return False
        b = View(b.buffer, _broadcast(b.layout, (*stack, *b.layout.shape)))
        for phase in range(phases):
            index = ..., slice(phase, None, phases), slice(None)
            own = (View(x.buffer, x.layout.select(index)) for x in (out.whole, a))
            self.steps.append(product(*own, b))  # type: ignore[call-arg]
        return True


def _is_fusible(value: Value) -> bool:
    """A kernel computes all in one floating type, beside conditions."""
    if value.op not in ELEMENTWISE or value.dtype not in FLOATS:
        return False
    dtypes = {value.dtype, *(x.dtype for x in value.inputs[value.op == "where" :])}
    return dtypes <= {*FLOATS} and (dtypes == {"float64"} or "float64" not in dtypes)


def _takes_expressions(value: Value) -> bool:
    return _is_fusible(value) or value.op in ("layer_norm", "total", "average")


def _rounds(x: Value) -> bool:
    return x.op == "cast" and ITEM_BYTES[x.dtype] <= ITEM_BYTES[x.inputs[0].dtype]


def _has_overlapping_rows(layout: Layout) -> bool:
    if len(layout.shape) < 2 or layout.shape[-2] == 1:
        return False
    return layout.strides[-1] == 1 and 0 < layout.strides[-2] < layout.shape[-1]


def _broadcast(layout: Layout, shape: Shape) -> Layout:
    own = (step * (size > 1) for size, step in zip(layout.shape, layout.strides, strict=True))
    return Layout(layout.offset, shape, (*[0] * (len(shape) - len(layout.shape)), *own))


def _viewed(value: Value, layout: Layout) -> Layout:
    options = value.attributes
    match value.op:
        case "reshape":
            return layout.reshape(value.shape)
        case "permute":
            return layout.permute(options["axes"])
        case "expand":
            return _broadcast(layout, value.shape)
        case "slice":
            return layout.select(as_index(options["axis"], options["picked"]))
    step = Layout.dense(layout.shape).strides[axis := options["axis"]]
    strides = resized(Layout.dense(layout.shape).strides, axis, step * options["step"], step)
    return Layout(layout.offset, value.shape, strides)
