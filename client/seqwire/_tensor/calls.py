"""Checking a call against the table of operations, and sending it."""

from typing import Any

from seqwire._link import Link
from seqwire._shared.framing import header
from seqwire._shared.operations import TABLE, Operation
from seqwire._shared.operations.table import Made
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
        results = _name_results(link, made, pieces) if made else []
        message = b"".join(pieces)
        if link.revision < CALL_REVISION:
            link.send(from_call(Call.FromString(message)))
        else:
            link.send_encoded(header(_CALL, len(message)) + message)
        return results
    except SeqwireError as error:
        error.operation = error.operation or operation.label
        raise


def _name_results(link: Link, made: list[Any], pieces: list[bytes]) -> list[Any]:
    """Give each result a handle, and add those to the call's pieces."""
    results: list[Any] = []
    handles = b""
    for each in made:
        if each is None:
            results.append(None)
            handles += b"\0"
            continue
        handle = link.new_handle()
        handles += handle.encoded
        if type(each) is Made:
            results.append(Held(handle, each.settings))
        else:
            shape, dtype = each
            results.append(tensor_class(len(shape), dtype)(handle, shape, dtype))
    pieces += header(_RESULTS, len(handles)), handles
    return results


def _key(
    link: Link, operation: Operation, given: tuple[Any, ...], options: dict[str, Any]
) -> tuple[object, list[bytes]]:
    """All that decides a call's check and its encoding but for its handles, and those handles.

    A call with arrays from the host has no key. Nor has one on a layer or a descriptor, whose
    shapes change with each batch.
    """
    key: list[object] = [operation, *options]
    handles = []
    for value in (*given, *options.values()) if options else given:
        encoded = b""
        if (kind := type(value)) in _SCALARS:
            key += kind, value or repr(value)  # 0.0 would equal -0.0.
        elif kind is Held:
            if type(value.settings) is not str:  # An optimiser's, which never change.
                return None, []
            key += value.settings, len(encoded := value.handle.encoded)
        elif isinstance(value, Resident) and (handle := value._handle) and handle.link is link:
            key += value._shape, value._dtype, value._layout, len(encoded := handle.encoded)
        elif kind is StructuredMatrix and value._handle.link is link:
            key += value._handle.id, value._transposed  # A session never uses a number twice.
        else:
            return None, []
        handles.append(encoded)
    return tuple(key), handles
