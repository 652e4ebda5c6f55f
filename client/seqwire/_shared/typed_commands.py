"""The typed commands that stand for a `Call`. The server decodes them into calls, and the client
encodes its calls as them for a server that is too old for `Call`.

A command's fields have the names of its operation's parameters, but for the cases spelt out here.
"""

import functools
from typing import Any

from seqwire._shared.checks import invalid, unsupported
from seqwire._shared.operations import TABLE, Operation
from seqwire._shared.operations.matrix.members import MEMBERS, positional
from seqwire._shared.wire import DTYPES, MEMBER_NAMES, OPERATORS, REDUCTIONS
from seqwire.v1.call_pb2 import Call
from seqwire.v1.compute_pb2 import Command

CALL_REVISION = 3
# An operation's label is the name of its command, if it has one.
NAMES = (
    "matrix_call",
    *{each.label for each in TABLE.values()} & {*Command.DESCRIPTOR.fields_by_name},
)

_ENUMS = {"dtype": DTYPES, "reduction": REDUCTIONS}


def to_call(name: str, command: Any) -> Call:
    if name == "call":
        given: Call = command
        return given
    if name == "matrix_call":
        return _member_call(command)
    sources = [command]
    if name == "arithmetic":
        name = OPERATORS.name(command.operator, "operator")
    elif name == "optimizer_step":
        if (algorithm := command.WhichOneof("settings")) is None:
            raise invalid("settings", "missing", "those of the optimiser's algorithm")
        name, sources = f"{algorithm}_step", [command, getattr(command, algorithm)]
    operation = TABLE[name]
    call = Call(
        operation=name, results=[getattr(command, each) for each in result_fields(operation)]
    )
    if name == "ctc_loss":
        call.arguments.add(name="with_grad", flag=command.result_grad > 0)
    for source in sources:
        for key, field in source.DESCRIPTOR.fields_by_name.items():
            if key in operation.parameters and (not field.has_presence or source.HasField(key)):
                call.arguments.add(name=key, **_argument(operation, key, getattr(source, key)))
    return call


def has_command(call: Call) -> bool:
    """Whether a typed command can say the same."""
    operation = TABLE[call.operation]
    return operation.is_member or (
        operation.label in NAMES
        and not any(
            each.name in ("out", "bias", "restored")
            or (operation.label, each.name) == ("matmul", "precision")
            or (operation.parameters[each.name].numbers and not each.HasField("tensor"))
            for each in call.arguments
        )
    )


def from_call(call: Call) -> Command:
    operation = TABLE[call.operation]
    results = dict(zip(result_fields(operation), call.results, strict=True))
    if operation.is_member:
        return _member_command(operation, call, results)
    if not has_command(call):
        raise unsupported(
            "operation", operation.label, "one that this server has. Upgrade the server"
        )
    name = operation.label
    fields: dict[str, Any] = {}
    for argument in call.arguments:
        value = getattr(argument, form := argument.WhichOneof("value") or "")
        if argument.name in _ENUMS:
            value = _ENUMS[argument.name].number(value)
        elif form in ("integers", "tensors"):
            value = value.values if form == "integers" else value.operands
        fields[argument.name] = value
    fields.pop("with_grad", None)
    if name == "arithmetic":
        fields["operator"] = OPERATORS.number(call.operation)
    elif name == "optimizer_step":
        fields = {
            "optimizer": fields.pop("optimizer"),
            call.operation.removesuffix("_step"): fields,
        }
    return Command(**{name: fields | results})  # type: ignore[arg-type]


@functools.cache
def result_fields(operation: Operation) -> list[str]:
    return [name if name == "result" else f"result_{name}" for name in operation.results]


def _argument(operation: Operation, name: str, value: Any) -> dict[str, Any]:
    match kind := operation.parameters[name].kind:
        case "text":
            return {kind: _ENUMS[name].name(value, name)}
        case "integers":
            return {kind: {"values": value}}
        case "tensors":
            return {kind: {"operands": value}}
    return {"tensor" if kind in ("counts", "operand") else kind: value}


def _value(argument: Any) -> dict[str, Any]:
    return {form: getattr(argument, form)} if (form := argument.WhichOneof("value")) else {}


def _member_call(command: Any) -> Call:
    member = MEMBER_NAMES.name(command.member, "member")
    if (operation := MEMBERS.get((member, len(command.arguments)))) is None:
        counts = " or ".join(str(count) for name, count in MEMBERS if name == member)
        raise invalid("len(arguments)", len(command.arguments), f"{counts}, for {member}")
    if command.result and not operation.results:
        raise invalid("result", command.result, f"0, since {member} returns nothing")
    call = Call(operation=operation.name, results=[command.result] * len(operation.results))
    call.arguments.add(name="self", tensor=command.target)
    for name, argument in zip(positional(operation), command.arguments, strict=True):
        call.arguments.add(name=name, **_value(argument))
    for name in ("alpha", "beta"):
        if command.HasField(name):
            call.arguments.add(name=name, real=getattr(command, name))
    if command.allow_tf32:
        if "precision" not in operation.parameters:
            raise invalid("allow_tf32", "set", "that for products only")
        call.arguments.add(name="precision", text="fast")
    return call


def _member_command(operation: Operation, call: Call, results: dict[str, Any]) -> Command:
    given = {argument.name: argument for argument in call.arguments}
    command = Command(matrix_call={"member": MEMBER_NAMES.number(operation.label), **results})
    typed = command.matrix_call
    typed.target.CopyFrom(given.pop("self").tensor)
    for name in positional(operation):
        typed.arguments.add(**_value(given.pop(name)))
    typed.allow_tf32 = "precision" in given and given.pop("precision").text == "fast"
    for name, argument in given.items():
        setattr(typed, name, argument.real)
    return command
