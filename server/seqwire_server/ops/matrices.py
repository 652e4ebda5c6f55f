"""Calls of matrix members."""

from typing import Any

from seqwire._rules.checks import invalid
from seqwire._rules.matrices import SIGNATURES
from seqwire._rules.signatures import Elements, References, Signature, Sizes
from seqwire._wire import MEMBERS as MEMBER_NAMES
from seqwire.errors import SeqwireError
from seqwire.v1 import matrix_pb2 as pb
from seqwire_server.backends import Array
from seqwire_server.backends.matrix import MEMBERS
from seqwire_server.ops import matrix_arguments
from seqwire_server.ops.handler import handler
from seqwire_server.ops.overlap import overlap
from seqwire_server.ops.scope import Scope
from seqwire_server.ops.values import Resident


@handler
def matrix_call(scope: Scope, command: pb.MatrixCall) -> None:
    member = MEMBER_NAMES.name(command.member, "member")
    try:
        _call(scope, member, command)
    except SeqwireError as error:
        error.operation = member
        raise


def _call(scope: Scope, member: str, command: pb.MatrixCall) -> None:
    key = member, len(command.arguments)
    if (signature := SIGNATURES.get(key)) is None:
        counts = " or ".join(str(count) for name, count in SIGNATURES if name == member)
        raise invalid("len(arguments)", key[1], counts)
    writes = signature.writes
    target = (scope.target if writes == "self" else scope.resident)("self", command.target)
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

    if writes in arguments:
        written = getattr(arguments[writes], "matrices", [arguments[writes]])
    else:
        written = [target] if writes else []
    call |= _Reader(scope, signature, target, written).arrays(member, arguments, sizes)
    result = scope.backend.empty(*made) if made else None
    MEMBERS[key](
        call | {"engine": scope.backend.matrices, "random": scope.random, "result": result}
    )
    for each in written:
        each.storage.version += 1
    if made:
        scope.bind(made[1], (command.result, result))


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
