"""The constants of plans: computing them, and knowing one again in a later plan."""

import hashlib
from collections import Counter
from collections.abc import Generator
from typing import Any

from numpy.typing import NDArray

from seqwire._shared.checks import Described, nbytes
from seqwire_server.objects.memory import Account
from seqwire_server.onnx.folding import compute
from seqwire_server.onnx.values import Value, ordered


def evaluate(value: Value, memory: Account) -> Generator[None, None, NDArray[Any]]:
    """What lies on the way counts against `memory` for as long as it is needed."""
    steps = ordered([value])
    uses = Counter(each for step in steps for each in step.inputs)
    held: dict[Value, tuple[NDArray[Any], object]] = {}
    for step in steps:
        charge = memory.hold(nbytes(step.shape, step.dtype))
        if step.data is not None:
            array = step.data
        elif step.op == "weight":
            array = step.attributes["weight"].load()
        else:
            arrays = [held[each][0] for each in step.inputs]
            array = compute(step.op, step.attributes, arrays, Described(step.shape, step.dtype))
        held[step] = array, charge
        for each in step.inputs:
            uses[each] -= 1
            if not uses[each]:
                del held[each]
        yield None
    return held[value][0]


class Digests(dict[Value, bytes]):
    """Two constants of one graph have the same digest if they are computed alike."""

    def __missing__(self, value: Value) -> bytes:
        pending = [value]
        while pending:
            if unknown := [each for each in pending[-1].inputs if each not in self]:
                pending += unknown
                continue
            last = pending.pop()
            own = id(last.attributes["weight"]) if last.op == "weight" else last.attributes
            digest = hashlib.sha256(repr((last.op, last.shape, last.dtype, own)).encode())
            digest.update(
                b"".join(self[each] for each in last.inputs)
                if last.data is None
                else last.data.tobytes()
            )
            self[last] = digest.digest()
        return self[value]
