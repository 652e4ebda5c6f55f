"""Calls that a session has made before, as plans of one call.

A network written with matrix members makes the same calls on the same matrices at every step. If
the bytes of a call and the tensors behind its handles are the same, so are its checks and its
launches, and the server goes straight to those.
"""

import weakref

from seqwire._shared.operations.primitives import Repeat
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resident, Storage
from seqwire_server.plans.call import Call, pause_after

MAX_REPEATS = 4096  # In a session.
MAX_CALL_BYTES = 512

# The tensors by handle, with the written one last; the launches; and the bytes that they move.
# No tensor is kept alive.
_Known = tuple[list[tuple[int, weakref.ref[Storage]]], Repeat, int]


def repeat(scope: Scope, encoded: bytes) -> bool:
    """Do a known call again, unless a handle has been freed or names another tensor now."""
    known: _Known | None = scope.repeats.get(encoded)
    if known is None:
        return False
    find, arrays = scope.handles.find, []
    for handle, reference in known[0]:
        if (storage := reference()) is None or find(handle) is not storage:
            return False
        arrays.append(storage.array)
    known[1](arrays)
    storage.version += 1  # type: ignore[union-attr]
    pause_after(scope, known[2])
    return True


def run_and_remember(scope: Scope, call: Call, encoded: bytes) -> None:
    """Run a call that has no results. Remember it if its operands are all resident tensors."""
    operation, tensors = call.operation, {}
    repeats = operation.primitives_only and operation.replayable is True
    for name, parameter in operation.operands:
        if type(value := call.arguments[name]) is Resident and parameter.kind == "tensor":
            tensors[value.handle] = value.storage
        else:
            repeats = False
    if not repeats or len(encoded) > MAX_CALL_BYTES:
        call.run()
        return
    written = call.written[0].handle
    tensors[written] = tensors.pop(written)
    if launches := scope.backend.primitives.record(call.run, [x.whole() for x in tensors.values()]):
        if len(scope.repeats) == MAX_REPEATS:
            scope.repeats.clear()
        references = [(h, weakref.ref(x)) for h, x in tensors.items()]
        scope.repeats[encoded] = references, launches, call.moved_bytes()
