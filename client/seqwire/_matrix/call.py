"""Calling a member."""

from __future__ import annotations

from typing import Any, Self

from seqwire._link.program import unrecorded
from seqwire._matrix import structured
from seqwire._matrix.arguments import Sparse
from seqwire._mode import Mode
from seqwire._shared.operations.matrix.members import MEMBERS
from seqwire._tensor.tensor import Tensor


class Members(Tensor[Mode]):
    """The base of each topic's methods."""

    __slots__ = ()

    def _update(self, member: str, *arguments: object, **options: object) -> Self:
        self._call_with(MEMBERS[member, len(arguments)], (self, *arguments), options)
        return self

    def _call(self, member: str, *arguments: object, **options: object) -> Any:
        """Queue a member that has a result."""
        return self._call_with(MEMBERS[member, len(arguments)], (self, *arguments), options)[0]

    def _sparse(self, value: Sparse) -> Any:
        if not structured.is_scipy(value):
            return value
        with unrecorded(self._link):  # It is a host value, and so a program's constant.
            return structured.sparse(self._link, value, None, None, None, self._dtype)
