"""An entry of the table, and the check of a call against it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar

from seqwire._shared.checks import Described, Sizes, invalid, sized
from seqwire._shared.operations.parameters import REQUIRED, Parameter, Result, spelled

Arguments: TypeAlias = dict[str, Any]
Hook: TypeAlias = Callable[[Arguments], Any]
TABLE: dict[str, "Operation"] = {}

_F = TypeVar("_F", bound=Callable[..., Any])


class Made(NamedTuple):
    """What rules know of an object that a call makes."""

    noun: str
    settings: Any


@dataclass(eq=False, slots=True)
class Operation:
    """Each hook is written as a function of whichever arguments it names.

    Attributes:
        label: its name in errors and profiles.
        definition: computes, in NumPy and the `Primitives`. It gets arrays, and may also name
            `device`, `scope` and its results. It fills the results if it names them, and
            otherwise returns them in order.
        cuda: takes the definition's place on a GPU.
        writes: the parameter that it changes, if any. Other operands are read as they were before.
        rule: checks what the parameters cannot say, from shapes, types, attributes, objects'
            `settings` and `sizes`. It may return a `Described`, a `Made` or None for each result.
            Where an operation takes an object, that decides what fits, so the rule checks all.
        scratch: the bytes that it needs beyond its results, from the same.
        flops: for a product, its arithmetic. A product's factors may not overlap what it writes.
        replayable: whether its launches are the same whatever its operands hold, so that a CUDA
            graph can hold them. Objects and resident indexes rule that out in any case.
        after: notes what the server should know of the tensors, once the call has run.
        staged: whether the definition does only the host's part, on the server's checked operands
            in the place of arrays, and returns the launch. A training step can then be one graph.
        formula: of an elementwise operation: gives its formula, and the names of its inputs.
        primitives_only: whether a replayable call on a GPU writes through `Primitives` alone,
            unless a tensor is empty. Its launches can then be repeated on other tensors.
    """

    name: str
    label: str
    doc: str
    parameters: dict[str, Parameter]
    results: dict[str, Result]
    definition: Hook
    fills_results: bool
    cuda: Hook | None = None
    writes: str | None = None
    rule: Hook | None = None
    scratch: Hook | None = None
    flops: Hook | None = None
    replayable: Hook | bool = True
    after: Hook | None = None
    staged: bool = False
    formula: Hook | None = None
    primitives_only: bool = False
    operands: list[tuple[str, Parameter]] = field(init=False)
    defaults: Arguments = field(init=False)
    takes_objects: bool = field(init=False)
    is_member: bool = field(init=False)

    def __post_init__(self) -> None:
        self.operands = [pair for pair in self.parameters.items() if pair[1].is_operand]
        self.takes_objects = any(each.kind == "object" for each in self.parameters.values())
        self.is_member = self.name.startswith("matrix.")
        self.defaults = {
            n: p.default for n, p in self.parameters.items() if p.default is not REQUIRED
        }

    def complete(self, given: Arguments) -> Arguments:
        """With the defaults of what was left out."""
        if len(arguments := self.defaults | given) < len(self.parameters):
            name = next(name for name in self.parameters if name not in arguments)
            raise invalid(name, "missing", str(self.parameters[name]))
        return arguments

    def check(self, arguments: Arguments) -> tuple[Sizes, list[Described | Made | None]]:
        """Return what each letter stands for, and what each result will be."""
        sizes: Sizes = {}
        if self.takes_objects and self.rule:
            return sizes, self.rule(arguments)
        dtype = ""
        for name, parameter in self.operands:
            if (value := arguments[name]) is not None:
                dtype = parameter.check(name, value, dtype, sizes)
        if self.rule and (made := self.rule({**arguments, "sizes": sizes})) is not None:
            return sizes, made
        return sizes, [
            Described(sized(each.axes or "", sizes), each.dtype or dtype)
            if not each.only_if or arguments[each.only_if]
            else None
            for each in self.results.values()
        ]

    def signature(self) -> str:
        """For people."""
        takes = (
            f"{name}: {each}" + ("" if each.default is REQUIRED else f" = {each.default!r}")
            for name, each in self.parameters.items()
        )
        gives = ", ".join(
            f"{name}: {each.noun or (each.dtype or '') + spelled(each.axes)}"
            for name, each in self.results.items()
        )
        return f"({', '.join(takes)})" + f" -> {gives}" * bool(gives)

    @property
    def is_plain(self) -> bool:
        """Whether it is a function of `Session.ops`, as opposed to some class's method."""
        return "." not in self.name and not self.takes_objects


def operation(**traits: Any) -> Callable[[_F], _F]:
    """Enter a definition. The keywords are fields of `Operation`."""

    def decorate(function: _F) -> _F:
        enter(function, **traits)
        return function

    return decorate


def enter(function: Callable[..., Any], **traits: Any) -> None:
    """`function` gives the name, the documentation, the parameters and the definition, unless
    `traits` do. There is one result, called `result`, unless it `writes`."""
    name = traits.setdefault("name", function.__name__)
    results = traits.setdefault("results", {} if traits.get("writes") else {"result": Result()})
    parameters = traits.setdefault("parameters", parameters_of(function))
    named = any(each in results and each not in parameters for each in names_of(function))
    traits.setdefault("fills_results", "definition" in traits or named)
    traits.setdefault("definition", function)
    for hook in ("definition", "cuda", "rule", "scratch", "flops", "replayable", "after"):
        if callable(traits.get(hook)):
            traits[hook] = by_name(traits[hook])
    if name in TABLE:
        raise ValueError(f"two operations are named {name}")
    TABLE[name] = Operation(**{"label": name, "doc": function.__doc__ or ""} | traits)


def names_of(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def parameters_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Those of its arguments that are annotated with a `Parameter`."""
    defaults = dict(
        zip(names_of(function)[::-1], (function.__defaults__ or ())[::-1], strict=False)
    )
    annotations: Mapping[str, Any] = function.__annotations__
    found = {
        n: hint.__metadata__[0] for n, hint in annotations.items() if hasattr(hint, "__metadata__")
    }
    return {n: p._replace(default=defaults[n]) if n in defaults else p for n, p in found.items()}


def by_name(function: Callable[..., Any]) -> Hook:
    """Call it with the entries of a dict that it names, or with the whole as `arguments`."""
    if (names := names_of(function)) == ("arguments",):
        return function
    pick = itemgetter(*names)
    if len(names) == 1:
        return lambda arguments: function(pick(arguments))
    return lambda arguments: function(*pick(arguments))
