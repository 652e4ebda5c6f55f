"""`Call`, and the typed commands that stand for one."""

from functools import partial
from typing import Any

from seqwire._shared import typed_commands
from seqwire._shared.operations import TABLE
from seqwire._shared.wire import MEMBER_NAMES
from seqwire.errors import SeqwireError
from seqwire_server.commands.handler import HANDLERS
from seqwire_server.objects.scope import Scope
from seqwire_server.plans import repeats
from seqwire_server.plans.arguments import operation_of
from seqwire_server.plans.call import Call


def run(name: str, scope: Scope, command: Any) -> None:
    encoded = b""
    if name == "matrix_call" or (name == "call" and command.operation.startswith("matrix.")):
        encoded = command.SerializeToString() + name.encode()
        if repeats.repeat(scope, encoded):
            return
    try:
        message = command if name == "call" else typed_commands.to_call(name, command)
        call, handles = Call(scope, operation_of(message), message), message.results[:]
        if encoded and not (call.made or handles):
            repeats.run_and_remember(scope, call, encoded)
            return
        call.check_results(handles)
        results = call.run()
    except SeqwireError as error:
        error.operation = label(name, command)
        raise
    for handle, result in zip(handles, results):  # noqa: B905
        if handle and result:
            scope.handles.bind(handle, result)


def label(name: str, command: Any) -> str:
    """What errors and profiles call a command."""
    if name == "matrix_call":
        return MEMBER_NAMES.name(command.member, "member")
    return TABLE[command.operation].label if name == "call" and command.operation in TABLE else name


HANDLERS.update({name: partial(run, name) for name in ("call", *typed_commands.NAMES)})
