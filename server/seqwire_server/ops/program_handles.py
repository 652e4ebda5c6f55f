"""The handles in a recorded command, and the table through which a program sees them."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor

from seqwire._shared.rules.checks import invalid
from seqwire_server.backends import Backend
from seqwire_server.ops.values import Resource, Storage

_R = TypeVar("_R", bound=Resource)


class Unmade(Resource):
    """Stands for a result in the session's table, until a run has made it."""

    noun = "a result of a program that has not run, or whose last run failed"


def named_handles(message: Any, argument: str = "") -> Iterator[tuple[str, int]]:
    """Each handle with its argument's name. In recordable commands, every uint64 is one."""
    for field, value in message.ListFields():
        name = argument or field.name
        if field.type == FieldDescriptor.TYPE_UINT64:
            yield name, value
        elif field.type == FieldDescriptor.TYPE_MESSAGE and field.name not in _DATA:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from named_handles(each, name)


_DATA = ("literal", "view", "pairs", "elements")  # Long, and without handles.


class ProgramHandles:
    """What a program has pinned, and its results.

    Attributes:
        lasting: results that keep their storage from run to run, because a graph or the client
            holds on to it. Each later run copies its values there.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.held: dict[int, Resource] = {}
        self.lasting: set[int] = set()

    def get(self, argument: str, handle: int, kind: type[_R]) -> _R:
        if not isinstance(resource := self.held.get(handle), kind):
            raise invalid(
                argument, f"handle {handle}, {resource.noun if resource else 'nothing'}", kind.noun
            )
        return resource

    def find(self, handle: int) -> Resource | None:
        return self.held.get(handle)

    def check_new(self, handles: Iterable[tuple[str, int]]) -> None:
        """All but 0 were checked when they were recorded."""
        for argument, handle in handles:
            if not handle:
                raise invalid(argument, "handle 0", "one that is not 0 and not in use")

    def bind(self, handle: int, resource: Resource) -> None:
        old = self.held.get(handle) if handle in self.lasting else None
        if not (isinstance(old, Storage) and isinstance(resource, Storage)):
            self.held[handle] = resource
            return
        now, before = ((each.dtype, each.array.shape) for each in (resource, old))
        if now != before:
            raise invalid("result", now, f"{before}, as in earlier runs", "FAILED_PRECONDITION")
        self._backend.xp.copyto(old.array, resource.array)
        old.version += 1
