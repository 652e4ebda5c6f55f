"""Fused calls: a tree of elementwise formulas, and what a call does with its elements."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from seqwire._shared.checks import DTYPES, Shape
from seqwire._shared.layout import Layout
from seqwire._shared.operations import Operation
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import Array, Number, Parameter
from seqwire._shared.operations.primitives import Formula, Primitives
from seqwire._shared.operations.reducing import line_sum, reduce, reduction_scratch
from seqwire._shared.operations.table import Arguments
from seqwire_server.onnx.values import Value
from seqwire_server.plans.fusion import chained

_OPERAND = Parameter("tensor", None, DTYPES, own_type=True, numbers=True)


@dataclass(eq=False)
class Buffer:
    """A dense tensor of a plan. Unless it is a constant, its memory is placed."""

    shape: Shape
    dtype: str
    constant: Value | None = None

    @property
    def whole(self) -> "View":
        return View(self, Layout.dense(self.shape))


class View(NamedTuple):
    buffer: Buffer
    layout: Layout

    @property
    def distinct(self) -> "View":
        """With size 1 on the axes along which it repeats."""
        offset, shape, strides = self.layout
        sizes = tuple(size if step else 1 for size, step in zip(shape, strides, strict=True))
        return View(self.buffer, Layout(offset, sizes, strides))


class Expression(NamedTuple):
    """Elements that have yet to be computed. All of its views have one shape.

    Attributes:
        terms: about the length of its code, in which a value that is used twice stands twice.
    """

    formula: Formula
    operands: tuple["Term", ...]
    terms: int = 1


Term: TypeAlias = Expression | View | float


class Step(NamedTuple):
    """A call, with views for its tensors."""

    operation: Operation
    arguments: Arguments
    results: list[Buffer | None]


def views_in(term: Term) -> list[View]:
    if isinstance(term, Expression):
        return [view for each in term.operands for view in views_in(each)]
    return [term] if isinstance(term, View) else []


def relaid(term: Term, change: Callable[[Layout], Layout]) -> Term:
    """A view of an expression is the expression of those views."""
    if isinstance(term, Expression):
        return term._replace(operands=tuple(relaid(each, change) for each in term.operands))
    return View(term.buffer, change(term.layout)) if isinstance(term, View) else term


def largest_view(term: Term) -> View:
    return max(views_in(term), key=lambda x: (x.buffer.dtype != "bool", x.distinct.layout.size))


class _Chain:
    """An expression for `chained`. The primitives take the first operand's type and shape."""

    def __init__(self, first: View) -> None:
        self.operands: list[View | Number] = [first]
        self.links: list[tuple[Formula, tuple[int, ...], bool]] = []
        self._places: dict[Term, int] = {first: 0}

    def place(self, term: Term) -> int:
        if not isinstance(term, Expression | View):
            self.operands.append(Number(term))
            return len(self.operands) - 1
        if term not in self._places and isinstance(term, View):
            self._places[term] = len(self.operands)
            self.operands.append(term.distinct)
        elif term not in self._places and isinstance(term, Expression):
            self.links.append((term.formula, tuple(map(self.place, term.operands)), False))
            self._places[term] = -len(self.links)
        return self._places[term]


def fused(kind: str, out: View, term: Term) -> Step:
    """`kind` is "elementwise", "lines" if the formula reduces the last axis on the way, or "total"
    for the sum over the axes on which `out` has size 1."""
    chain = _Chain(largest_view(term))
    chain.place(term if isinstance(term, Expression) else Expression(identity, (term,)))
    links = chain.links + [(line_sum, (-len(chain.links),), False)] * (kind == "total")
    links[-1] = *links[-1][:2], True  # Its result may be of any type.
    arguments: Arguments = {f"x{n}": each for n, each in enumerate(chain.operands)}
    operation = _operation(kind, chained(tuple(links)), len(arguments))
    return Step(operation, arguments | {"out": out}, [])


def product(out: View, a: View, b: View) -> Step:
    """out = a @ b, for stacks of as many matrices. `matmul` would need a dense result."""
    return Step(_operation("product", identity, 2), {"out": out, "x0": a, "x1": b}, [])


@functools.lru_cache(4096)
def _operation(kind: str, formula: Formula, count: int) -> Operation:
    names = [f"x{place}" for place in range(count)]

    def definition(arguments: Arguments) -> None:
        device: Primitives = arguments["device"]
        out: Array = arguments["out"]
        inputs: list[Any] = [arguments[name] for name in names]
        if kind == "product":
            device.multiply(out, inputs[0], inputs[1], 1.0, 0.0, False)
        elif kind == "total":
            reduce(device, formula, out, *inputs, merge=line_sum)
        else:
            getattr(device, kind)(formula, out, *inputs)

    def scratch(arguments: Arguments) -> int:
        return reduction_scratch(arguments["x0"]) if kind == "total" else 0

    parameters = dict.fromkeys([*names, "out"], _OPERAND)
    return Operation("", kind, "", parameters, {}, definition, True, writes="out", scratch=scratch)
