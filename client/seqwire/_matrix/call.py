"""Checking a call of a member, and sending it."""

from typing import Any, Self

from seqwire._matrix.arguments import encode, prepare, real
from seqwire._rules.checks import choice
from seqwire._rules.matrices import SIGNATURES
from seqwire._tensor import Tensor, new_tensor
from seqwire._wire import MEMBERS
from seqwire.errors import SeqwireError
from seqwire.v1.compute_pb2 import Command


class Members(Tensor):
    """The base of each topic's methods."""

    __slots__ = ()

    def _update(self, member: str, *arguments: object, **options: object) -> Self:
        self._call(member, *arguments, **options)
        return self

    def _call(self, member: str, *arguments: object, **options: object) -> Any:
        """Queue the call, and return the member's result if it has one."""
        try:
            return _send(self, member, arguments, options)
        except SeqwireError as error:
            error.operation = error.operation or member
            raise


def _send(
    target: Tensor, member: str, given: tuple[object, ...], options: dict[str, object]
) -> Tensor | None:
    link, signature = target._held("self").link, SIGNATURES[member, len(given)]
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
    result = None
    if made:
        result = new_tensor(link, *made)
        call.result = result._id
    link.send(command)
    return result
