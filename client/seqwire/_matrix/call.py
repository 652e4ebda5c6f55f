"""Checking a call of a member, and sending it."""

from __future__ import annotations

from typing import Any, Self

from seqwire._link import Link
from seqwire._matrix.arguments import encode, prepare, real
from seqwire._matrix.structured import StructuredMatrix
from seqwire._mode import Mode
from seqwire._shared.rules.checks import Shape, choice
from seqwire._shared.rules.matrices import SIGNATURES
from seqwire._shared.wire import MEMBERS
from seqwire._tensor import Tensor, new_tensor
from seqwire.errors import SeqwireError
from seqwire.v1.compute_pb2 import Command

_MAX_REMEMBERED = 4096  # Calls of a session, which are not checked and encoded again.
_SCALARS = frozenset([float, int, bool, str])


class Members(Tensor[Mode]):
    """The base of each topic's methods."""

    __slots__ = ()

    def _update(self, member: str, *arguments: object, **options: object) -> Self:
        _send(self, member, arguments, options)
        return self

    def _call(self, member: str, *arguments: object, **options: object) -> Any:
        """Queue the call, and return the member's result if it has one."""
        return _send(self, member, arguments, options)


def _send(
    target: Tensor, member: str, given: tuple[object, ...], options: dict[str, object]
) -> Tensor | None:
    try:
        link = target._held("self").link
        remembered, key = (
            link.encoded_calls,
            _key(link, member, (target, *given, *options.values())),
        )
        if (checked := remembered.get(key)) is None:
            *checked, _uploads = _encode(target, member, given, options)
            if key is not None:
                if len(remembered) >= _MAX_REMEMBERED:
                    remembered.clear()
                remembered[key] = checked
        command, made = checked
        if made is None:
            link.send_encoded(command)
            return None
        result = new_tensor(link, *made)
        # Encoded messages merge when they are joined.
        link.send_encoded(command + Command(matrix_call={"result": result._id}).SerializeToString())
        return result
    except SeqwireError as error:
        error.operation = error.operation or member
        raise


def _key(link: Link, member: str, values: tuple[Any, ...]) -> object:
    """All that decides a call's encoding, or None if it has values from the host.
    A session never uses a handle's number twice."""
    key: list[object] = [member]
    for value in values:
        if (kind := type(value)) in _SCALARS:
            key += kind, value or repr(value)  # 0.0 would equal -0.0.
        elif isinstance(value, Tensor) and (handle := value._handle) and handle.link is link:
            key += handle.id, value._layout
        elif kind is StructuredMatrix and value._handle.link is link:
            key += value._handle.id, value._transposed
        else:
            return None
    return tuple(key)


def _encode(
    target: Tensor, member: str, given: tuple[object, ...], options: dict[str, object]
) -> tuple[bytes, tuple[Shape, str] | None, object]:
    """The command but for its result, that result's shape and type, and what must be kept until
    the command is sent."""
    signature = SIGNATURES[member, len(given)]
    arguments = {
        name: prepare(target, name, parameter, value, name == signature.writes)
        for (name, parameter), value in zip(signature.parameters.items(), given, strict=True)
    }
    _, made = signature.check(target, arguments)

    command = Command()
    call = command.matrix_call
    call.member = MEMBERS.number(member)
    call.target.CopyFrom(target._operand())
    for value in arguments.values():
        encode(value, call.arguments.add())
    for name in signature.scalars:
        setattr(call, name, real(name, options[name]))
    if signature.product:
        call.allow_tf32 = choice("precision", options["precision"], ("exact", "fast")) == "fast"
    return command.SerializeToString(), made, arguments
