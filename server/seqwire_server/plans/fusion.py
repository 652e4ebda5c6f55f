"""Fusing chains of elementwise calls, so that each is one pass over memory."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from seqwire._shared.checks import DTYPES, FLOATS, ITEM_BYTES, Described
from seqwire._shared.operations import Operation
from seqwire._shared.operations.functions import Real
from seqwire._shared.operations.matrix.members import identity
from seqwire._shared.operations.parameters import Array, Number, Parameter, Result
from seqwire._shared.operations.primitives import Formula
from seqwire._shared.operations.table import Arguments
from seqwire.v1 import call_pb2 as pb
from seqwire_server.objects.tensors import Resident
from seqwire_server.plans.arguments import named_handles
from seqwire_server.plans.call import Call

MAX_CALLS = 12
MAX_TERMS = 200  # Of a kernel's expression, in which a value that is used twice stands twice.

_INPUT = Parameter("tensor", None, DTYPES, own_type=True, numbers=True)
# For each call: its formula, its inputs' places among the chain's inputs or from -1 down among its
# results, and whether it gives booleans.
_Chain = tuple[tuple[Formula, tuple[int, ...], bool], ...]


class Checked(NamedTuple):
    """`call` is None for a fused one."""

    operation: Operation
    message: pb.Call
    call: Call | None


class _Link(NamedTuple):
    formula: Formula
    names: list[str]  # Of its inputs.
    values: list[Any]
    handle: int
    result: Described
    is_double: bool
    rounds: bool  # As a cast to a shorter type does, which must then be stored.


def fuse(calls: Sequence[Checked], kept: Collection[int]) -> list[Checked]:
    """A chain's results but for its last must be used within it alone, and not be `kept`."""
    if len(calls) < 2:
        return [*calls]
    links = [_link(each) for each in calls]
    uses = Counter(h for _, m, _ in calls for each in m.arguments for h in named_handles(each))
    uses.update(kept)
    fused, start = [], 0
    while start < len(calls):
        end = _chain_end(links, start, uses)
        own: Any = links[start:end]
        fused.append(calls[start] if len(own) == 1 else _joined(calls[start:end], own))
        start = end
    return fused


def _link(checked: Checked) -> _Link | None:
    operation, message, call = checked
    if call is None or call.written or not (operation.formula or operation.name == "cast"):
        return None
    formula, names = (
        operation.formula(call.arguments) if operation.formula else (identity, ["source"])
    )
    result: Any = call.made[0]
    values = [call.arguments[name] for name in names]
    dtypes = {each.dtype for each in values if hasattr(each, "dtype")} - {"bool"}
    if len(dtypes) != 1 or not {*dtypes, result.dtype} <= {*FLOATS, "bool"}:
        return None
    dtype = dtypes.pop()
    rounds = formula is identity and ITEM_BYTES[result.dtype] <= ITEM_BYTES[dtype]
    return _Link(formula, names, values, message.results[0], result, dtype == "float64", rounds)


def _chain_end(links: Sequence[_Link | None], start: int, uses: Counter[int]) -> int:
    """That of the longest chain from there."""
    best, unused, terms = start + 1, Counter[int](), dict[int, int]()
    for end, link in enumerate(links[start : start + MAX_CALLS], start + 1):
        if link is None or link.is_double != links[start].is_double:  # type: ignore[union-attr]
            break
        inner = [x for x in link.values if type(x) is Resident and x.handle in terms]
        terms[link.handle] = 1 + 2 * sum(terms[x.handle] for x in inner)
        if any(x.view for x in inner) or terms[link.handle] > MAX_TERMS:
            break
        unused.subtract(x.handle for x in inner)
        if not any(unused.values()):
            best = end
        if link.rounds or not uses[link.handle]:
            break
        unused[link.handle] = uses[link.handle]
    return best


def _joined(calls: Sequence[Checked], links: Sequence[_Link]) -> Checked:
    message, chain = pb.Call(results=[links[-1].handle]), []
    places: dict[object, int] = {}
    for number, (checked, link) in enumerate(zip(calls, links, strict=True)):
        given, own = {each.name: each for each in checked.message.arguments}, []
        for name, value in zip(link.names, link.values, strict=True):
            key = (value.handle, value.view) if type(value) is Resident else (number, name)
            if key not in places:
                argument = message.arguments.add()
                if hasattr(value, "dtype"):
                    argument.CopyFrom(given[name])
                else:
                    argument.real = value.array if type(value) is Number else value
                places[key] = len(message.arguments) - 1
                argument.name = f"x{places[key]}"
            own.append(places[key])
        chain.append((link.formula, tuple(own), link.result.dtype == "bool"))
        places[link.handle, None] = -1 - number
    operation = _operation(tuple(chain), len(message.arguments))
    made = [links[-1].result]  # The links hold this run's operands, so the rule may not.
    return Checked(dataclasses.replace(operation, rule=lambda _: made), message, None)


@functools.lru_cache(4096)  # A GPU keeps a kernel for each function.
def chained(chain: _Chain) -> Formula:
    def formula(*inputs: Array) -> Array:
        results: list[Array] = []
        for own, places, is_mask in chain:
            value = own(*(inputs[n] if n >= 0 else results[-1 - n] for n in places))
            results.append(value if is_mask else Real(value))
        return results[-1]

    return formula


@functools.lru_cache(4096)
def _operation(chain: _Chain, count: int) -> Operation:
    names, formula = [f"x{place}" for place in range(count)], chained(chain)

    def definition(arguments: Arguments) -> None:
        arguments["device"].elementwise(formula, arguments["result"], *map(arguments.get, names))

    parameters, results = dict.fromkeys(names, _INPUT), {"result": Result()}
    return Operation(
        "", "elementwise", "", parameters, results, definition, True, primitives_only=True
    )
