"""The things that a session or a plan can name."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from seqwire._shared.checks import invalid
from seqwire.errors import OutOfMemoryError
from seqwire_server.objects.tensors import Resource

MAX_HANDLES = 250_000

_R = TypeVar("_R", bound=Resource)


class Handles:
    def __init__(self, held: Mapping[int, Resource] | None = None) -> None:
        self._held = dict(held or {})

    def get(self, argument: str, handle: int, kind: type[_R], noun: str = "") -> _R:
        """What is of that class, and has that noun if one is given."""
        resource = self._held.get(handle)
        if isinstance(resource, kind) and (not noun or noun == resource.noun):
            return resource
        if resource is not None:
            raise invalid(argument, f"handle {handle}, {resource.noun}", noun or kind.noun)
        raise invalid(
            argument,
            f"handle {handle}, which was freed, never made, or the result of a command that "
            "failed or was skipped",
            f"{noun or kind.noun} that this session holds",
            "NOT_FOUND",
        )

    def find(self, handle: int) -> Resource | None:
        return self._held.get(handle)

    def are_new(self, handles: Sequence[int]) -> bool:
        """Whether `check_new` would pass them all."""
        count, held = len(handles), self._held
        fit = count < len({0, *handles}) and len(held) + count <= MAX_HANDLES
        return fit and held.keys().isdisjoint(handles)

    def check_new(self, handles: Iterable[tuple[str, int]]) -> None:
        """Check the handles for a command's results, before it changes anything."""
        taken = {0}
        for argument, handle in handles:
            if handle in taken or handle in self._held:
                raise invalid(argument, f"handle {handle}", "one that is not 0 and not in use")
            taken.add(handle)
        if len(self._held) + len(taken) - 1 > MAX_HANDLES:
            raise OutOfMemoryError(f"a session may hold {MAX_HANDLES:,} handles. Free some")

    def bind(self, handle: int, resource: Resource) -> None:
        self._held[handle] = resource

    def bind_results(self, handles: Iterable[int], results: Iterable[Resource | None]) -> None:
        """Those that were made, and have a handle."""
        for handle, result in zip(handles, results):  # noqa: B905
            if handle and result:
                self._held[handle] = result

    def free(self, handles: Iterable[int]) -> None:
        for handle in handles:
            self._held.pop(handle, None)

    def clear(self) -> None:
        self._held.clear()
