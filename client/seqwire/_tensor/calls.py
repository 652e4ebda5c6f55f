"""Checking a call against the table of operations, and sending it."""

from typing import Any

from seqwire._link import Handle, Link
from seqwire._shared.framing import header
from seqwire._shared.operations import TABLE, Operation
from seqwire._shared.operations.table import Arguments, Made
from seqwire._shared.typed_commands import CALL_REVISION, from_call
from seqwire._tensor.arguments import prepare
from seqwire._tensor.encoding import encode
from seqwire._tensor.references import Held, Resident, StructuredMatrix, tensor_class
from seqwire.errors import SeqwireError
from seqwire.v1.call_pb2 import Call
from seqwire.v1.compute_pb2 import Command

_MAX_REMEMBERED = 4096  # Calls of a session, which are not checked and encoded again.
_SCALARS = frozenset([float, int, bool, str, type(None)])
_CALL, _RESULTS = Command.CALL_FIELD_NUMBER, Call.RESULTS_FIELD_NUMBER


def call(link: Link, name: str, /, *given: object, **options: object) -> list[Any]:
    """Queue a call. Return its results: tensors, `Held` objects, and None for any not made."""
    return send(link, TABLE[name], given, options)


def send(
    link: Link, operation: Operation, given: tuple[object, ...], options: dict[str, object]
) -> list[Any]:
    try:
        remembered = link.encoded_calls
        key, handles = _key(link, operation, given, options)
        if known := remembered.get(key):
            pieces, made = known[0].copy(), known[1]
            pieces[2::2] = handles
        else:
            arguments = prepare(link, operation, given, options)
            _, made = operation.check(operation.complete(arguments))
            pieces = encode(operation, arguments)
            if key and pieces[2::2] == handles:
                if len(remembered) >= _MAX_REMEMBERED:
                    remembered.clear()
                remembered[key] = pieces.copy(), made
        return queue(link, pieces, made)
    except SeqwireError as error:
        error.operation = error.operation or operation.label
        raise


def send_prepared(link: Link, operation: Operation, arguments: Arguments) -> list[Any]:
    """As `send`, for an object's method that has passed its operands through `uploads.argument`
    and names every argument. Its shapes change with each batch, so no call is remembered."""
    pieces = encode(operation, arguments)  # Which checks the attributes.
    return queue(link, pieces, operation.check(arguments)[1])


def queue(link: Link, pieces: list[bytes], made: list[Any]) -> list[Any]:
    """Send a checked call, with a new handle for each result that its check described."""
    results: list[Any] = []
    handles = b""
    for each in made:
        if each is None:
            results.append(None)
            handles += b"\0"
            continue
        handle = Handle(link)
        handles += handle.encoded
        if type(each) is Made:
            results.append(Held(handle, each.settings))
        else:
            shape, dtype = each
            results.append(tensor_class(len(shape), dtype)(handle, shape, dtype))
    if handles:
        pieces += header(_RESULTS, len(handles)), handles
    message = b"".join(pieces)
    if link.revision < CALL_REVISION:
        link.send(from_call(Call.FromString(message)))
    else:
        link.send_encoded(header(_CALL, len(message)) + message)
    return results


def _key(
    link: Link, operation: Operation, given: tuple[Any, ...], options: dict[str, Any]
) -> tuple[object, list[bytes]]:
    """All that decides a call's check and its encoding but for its handles, and those handles.

    A call with arrays from the host has no key. Nor has one on an object, such as a layer.
    """
    key: list[object] = [operation, *options]
    handles = []
    for value in (*given, *options.values()) if options else given:
        encoded = b""
        if (kind := type(value)) in _SCALARS:
            key += kind, value or repr(value)  # 0.0 would equal -0.0.
        elif isinstance(value, Resident) and (handle := value._handle) and handle.link is link:
            key += value._shape, value._dtype, value._layout, len(encoded := handle.encoded)
        elif kind is StructuredMatrix and value._handle.link is link:
            key += value._handle.id, value._transposed  # A session never uses a number twice.
        else:
            return None, []
        handles.append(encoded)
    return tuple(key), handles
