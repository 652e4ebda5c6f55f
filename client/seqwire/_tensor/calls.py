"""Checking a call against the table of operations, and sending it."""

from typing import Any

from seqwire._link import Link
from seqwire._shared.checks import Described
from seqwire._shared.operations import TABLE, Operation
from seqwire._shared.operations.table import Made
from seqwire._shared.typed_commands import CALL_REVISION, from_call
from seqwire._tensor.arguments import encode, prepare
from seqwire._tensor.references import Held, Resident, StructuredMatrix, new_tensor
from seqwire.errors import SeqwireError
from seqwire.v1.compute_pb2 import Command

_MAX_REMEMBERED = 4096  # Calls of a session, which are not checked and encoded again.
_SCALARS = frozenset([float, int, bool, str, type(None)])


def call(link: Link, name: str, /, *given: object, **options: object) -> list[Any]:
    """Queue a call. Return its results: tensors, `Held` objects, and None for any not made."""
    return send(link, TABLE[name], given, options)


def send(
    link: Link, operation: Operation, given: tuple[object, ...], options: dict[str, object]
) -> list[Any]:
    try:
        remembered = link.encoded_calls
        key = _key(link, [operation, *options], (*given, *options.values()))
        if (checked := remembered.get(key)) is None:
            *checked, _uploads = _encode(link, operation, given, options)
            if key is not None:
                if len(remembered) >= _MAX_REMEMBERED:
                    remembered.clear()
                remembered[key] = checked
        command, made = checked
        results: list[Any] = []
        if made:  # Encoded messages merge when they are joined.
            results = [_new(link, each) for each in made]
            naming = Command()
            naming.call.results.extend([0 if each is None else each._id for each in results])
            command += naming.SerializeToString()
        if link.revision < CALL_REVISION:
            command = from_call(Command.FromString(command).call).SerializeToString()
        link.send_encoded(command)
        return results
    except SeqwireError as error:
        error.operation = error.operation or operation.label
        raise


def _new(link: Link, made: Described | Made | None) -> Any:
    if type(made) is Made:
        return Held(link.new_handle(), made.settings)
    return made and new_tensor(link, *made)


def _key(link: Link, key: list[object], values: tuple[Any, ...]) -> object:
    """All that decides a call's encoding, or None if it has layers or values from the host.
    A session never uses a handle's number twice."""
    for value in values:
        if (kind := type(value)) in _SCALARS:
            key += kind, value or repr(value)  # 0.0 would equal -0.0.
        elif isinstance(value, Resident) and (handle := value._handle) and handle.link is link:
            key += handle.id, value._layout
        elif kind is StructuredMatrix and value._handle.link is link:
            key += value._handle.id, value._transposed
        elif kind is Held and type(value.settings) is str:  # An optimiser's never change.
            key.append(value.handle.id)
        else:
            return None
    return tuple(key)


def _encode(
    link: Link, operation: Operation, given: tuple[object, ...], options: dict[str, object]
) -> tuple[bytes, list[Described | Made | None], object]:
    """The command but for its results, what those will be, and what to keep until it is sent."""
    arguments = prepare(
        link, operation, dict(zip(operation.parameters, given, strict=False)) | options
    )
    _, made = operation.check(arguments)
    encode(operation, arguments, (command := Command()).call)
    return command.SerializeToString(), made, arguments
