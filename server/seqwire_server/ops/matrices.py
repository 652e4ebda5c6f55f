"""Calls of matrix members."""

from typing import Any

from seqwire._shared.rules.checks import invalid
from seqwire._shared.rules.matrices import SIGNATURES
from seqwire._shared.rules.signatures import Elements, References, Signature, Sizes
from seqwire._shared.wire import MEMBERS as MEMBER_NAMES
from seqwire.errors import SeqwireError
from seqwire.v1 import matrix_pb2 as pb
from seqwire_server.backends import Array
from seqwire_server.backends.matrix import MEMBERS
from seqwire_server.ops import matrix_arguments
from seqwire_server.ops.handler import handler
from seqwire_server.ops.overlap import overlap
from seqwire_server.ops.repeats import MAX_CALL_BYTES, MAX_REPEATS, Repeat
from seqwire_server.ops.scope import Scope
from seqwire_server.ops.values import Resident, Storage

# What these do depends on a random draw, or on values that the host must wait for.
_NEVER_THE_SAME = ("set_randn", "set_rand_uniform", "cholesky", "sym_invert_pos_def")
_INDEX_KINDS = ("indexes", "ranges", "elements", "references")


@handler
def matrix_call(scope: Scope, command: pb.MatrixCall) -> None:
    encoded = command.SerializeToString()
    if (repeat := scope.repeats.get(encoded)) and repeat.run(scope.handles.find):
        return
    member = MEMBER_NAMES.name(command.member, "member")
    try:
        repeat = _call(scope, member, command)
    except SeqwireError as error:
        error.operation = member
        raise
    if repeat and len(encoded) <= MAX_CALL_BYTES:
        if len(scope.repeats) == MAX_REPEATS:
            scope.repeats.clear()
        scope.repeats[encoded] = repeat


def is_fixed(command: pb.MatrixCall) -> bool:
    """Whether a valid call makes the same launches, whatever its tensors hold."""
    member = MEMBER_NAMES.name(command.member, "member")
    signature = SIGNATURES.get((member, len(command.arguments)))
    if signature is None or member in _NEVER_THE_SAME:
        return False
    return not any(
        each.tensor.handle or each.element_tensors.cells.handle or each.references.places.handle
        for each, parameter in zip(command.arguments, signature.parameters.values(), strict=True)
        if parameter.kind in _INDEX_KINDS
    )


def _call(scope: Scope, member: str, command: pb.MatrixCall) -> Repeat | None:
    key = member, len(command.arguments)
    if (signature := SIGNATURES.get(key)) is None:
        counts = " or ".join(str(count) for name, count in SIGNATURES if name == member)
        raise invalid("len(arguments)", key[1], counts)
    writes = signature.writes
    target = (scope.target if writes == "self" else scope.resident)("self", command.target)
    signature.check_target(target)  # Its type and width decide how arguments are read.
    arguments = {
        name: matrix_arguments.decode(scope, target, name, parameter, message, name == writes)
        for (name, parameter), message in zip(
            signature.parameters.items(), command.arguments, strict=True
        )
    }
    sizes, made = signature.check(target, arguments)
    call = _options(signature, command)
    if made:
        scope.check_results(command, "result")
        scope.require(*made)
    elif command.result:
        raise invalid("result", command.result, "0, since this call returns nothing")

    if member in ("cholesky", "sym_invert_pos_def"):
        scope.require((2, *target.shape), target.dtype)  # The factor, and its inverse.
    if writes in arguments:
        written = getattr(arguments[writes], "matrices", [arguments[writes]])
    else:
        written = [target] if writes else []
    call |= _Reader(scope, signature, target, written).arrays(member, arguments, sizes)
    engine, result = scope.backend.matrices, scope.backend.empty(*made) if made else None
    call |= {"engine": engine, "random": scope.random, "result": result}

    repeat = None
    if (
        made
        or writes != "self"
        or member in _NEVER_THE_SAME
        or not (tensors := _plain(command, target, arguments, call))
    ):
        MEMBERS[key](call)
    elif steps := engine.repeatable(
        lambda: MEMBERS[key](call), [storage.array for storage in tensors.values()]
    ):
        repeat = Repeat(tensors, steps)
    for each in written:
        each.storage.version += 1
    if made:
        scope.bind(made[1], (command.result, result))
    return repeat


def _plain(
    command: pb.MatrixCall, target: Resident, arguments: dict[str, Any], call: dict[str, Any]
) -> dict[int, Storage] | None:
    """A call's tensors by handle, if it has only scalars and tensors that need no copy."""
    tensors = {command.target.handle: target.storage}
    for (name, value), message in zip(arguments.items(), command.arguments, strict=True):
        if isinstance(value, Resident) and call[name] is value.array:
            tensors[message.tensor.handle] = value.storage
        elif not isinstance(value, int | float):
            return None
    return tensors


def _options(signature: Signature, command: pb.MatrixCall) -> dict[str, Any]:
    options: dict[str, Any] = {"fast": command.allow_tf32}
    if command.allow_tf32 and not signature.product:
        raise invalid("allow_tf32", "set", "that for products only")
    for name in ("alpha", "beta"):
        given = command.HasField(name)
        if name in signature.scalars:
            options[name] = getattr(command, name) if given else 1.0
        elif given:
            raise invalid(name, getattr(command, name), "none, since this member takes none")
    return options


class _Reader:
    """Turns checked operands into arrays that the call's writes cannot disturb."""

    def __init__(
        self, scope: Scope, signature: Signature, target: Resident, written: list[Resident]
    ) -> None:
        self._scope = scope
        self._signature = signature
        self._target = target
        self._written = written

    def arrays(self, member: str, arguments: dict[str, Any], sizes: Sizes) -> dict[str, Any]:
        signature = self._signature
        arrays = {"t": self._array("self", self._target, signature.axes)}
        for name, parameter in signature.parameters.items():
            match parameter.kind, value := arguments[name]:
                case "real" | "integer" | "flag", _:
                    arrays[name] = value
                case "indexes" | "ranges", _:
                    arrays[name] = matrix_arguments.indexes(name, value, parameter, sizes)
                case _, Elements(cells, weights):
                    checked = matrix_arguments.indexes(name, cells, parameter, sizes)
                    arrays[name] = Elements(checked, self._array(name, weights))
                case _, References(matrices, _):
                    places = matrix_arguments.places(name, value, member == "copy_to_rows")
                    arrays[name] = References(
                        [self._array(name, each) for each in matrices], places
                    )
                case _:
                    arrays[name] = self._array(name, value, parameter.axes)
        return arrays

    def _array(self, name: str, value: Any, axes: str = "") -> Array:
        signature = self._signature
        if name == signature.writes or not isinstance(value, Resident):
            return value.array
        # An operand with the target's axes is read at the place that is written.
        in_step = signature.writes == "self" and axes == signature.axes and not signature.product
        if (
            in_step
            and value.storage is self._target.storage
            and value.layout == self._target.layout
        ):
            return value.array
        if not any(overlap(value, each) for each in self._written):
            return value.array
        if signature.product:
            raise invalid(name, "overlapping self", "a factor that shares no element with it")
        self._scope.require(value.shape, value.dtype)
        return self._scope.backend.dense(value.array, value.dtype, copy=True)
