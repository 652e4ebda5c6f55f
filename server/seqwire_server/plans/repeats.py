"""Calls that a session has made before, as plans of one call.

A network written with matrix members makes the same calls on the same matrices at every step. If
the bytes of a call and the tensors behind its handles are the same, so are its checks and its
launches, and the server goes straight to those.
"""

import weakref
from collections.abc import Callable

from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resident, Storage
from seqwire_server.plans.call import Call

MAX_REPEATS = 4096  # In a session.
MAX_CALL_BYTES = 512

# The tensors by handle, with the written one last, and the launches. No tensor is kept alive.
Repeat = tuple[list[tuple[int, weakref.ref[Storage]]], list[Callable[[], None]]]


def repeat(scope: Scope, encoded: bytes) -> bool:
    """Do a known call again, unless a handle has been freed or names another tensor now."""
    known: Repeat | None = scope.repeats.get(encoded)
    if known is None:
        return False
    find = scope.handles.find
    for handle, reference in known[0]:
        if (storage := reference()) is None or find(handle) is not storage:
            return False
    for launch in known[1]:
        launch()
    storage.version += 1  # type: ignore[union-attr]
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
    elif launches := scope.backend.primitives.repeatable(
        call.run, [t.array for t in tensors.values()]
    ):
        if len(scope.repeats) == MAX_REPEATS:
            scope.repeats.clear()
        written = call.written[0].handle
        tensors[written] = tensors.pop(written)
        scope.repeats[encoded] = (
            [(h, weakref.ref(storage)) for h, storage in tensors.items()],
            launches,
        )
