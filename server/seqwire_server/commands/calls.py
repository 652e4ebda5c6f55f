"""`Call`, and the typed commands that stand for one."""

from collections.abc import Iterator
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
from seqwire_server.plans.call import Call, pause_after


def run(name: str, scope: Scope, command: Any) -> Iterator[None] | None:
    encoded, operation = b"", TABLE.get(command.operation) if name == "call" else None
    if operation.is_member if operation else name == "matrix_call":
        scope.step.launch()
        encoded = command.SerializeToString() + name.encode()
        if repeats.repeat(scope, encoded):
            return None
    try:
        message = command if operation else typed_commands.to_call(name, command)
        call, handles = Call(scope, operation or operation_of(message), message), message.results[:]
        if encoded and not (call.made or handles):
            repeats.run_and_remember(scope, call, encoded)
        else:
            call.check_results(handles)
            if call.operation.staged:
                return scope.step.add(call, handles)  # type: ignore[no-any-return]
            scope.step.launch()
            scope.handles.bind_results(handles, call.run())
    except SeqwireError as error:
        error.operation = label(name, command)
        raise
    pause_after(scope, call.moved_bytes())
    return None


def label(name: str, command: Any) -> str:
    """What errors and profiles call a command."""
    if name == "matrix_call":
        return MEMBER_NAMES.name(command.member, "member")
    return TABLE[command.operation].label if name == "call" and command.operation in TABLE else name


NAMES = ("call", *typed_commands.NAMES)
HANDLERS.update({name: partial(run, name) for name in NAMES})
