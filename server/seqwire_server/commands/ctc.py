"""Making and changing CTC descriptors, and asking about them."""

from typing import Any

from seqwire._shared.operations.ctc import check_labels, check_scores, read_targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire._shared.wire import decode_settings
from seqwire.v1 import ctc_pb2 as pb
from seqwire.v1.compute_pb2 import Reply
from seqwire_server.backends import ctc
from seqwire_server.commands.handler import Answer, handler
from seqwire_server.objects.ctc import Descriptor
from seqwire_server.objects.scope import Scope


@handler
def create_ctc(scope: Scope, command: pb.CreateCtc) -> None:
    scope.check_result(command.result)
    scope.handles.bind(command.result, Descriptor(_settings(scope, command.settings)))


@handler
def set_ctc(scope: Scope, command: pb.SetCtc) -> None:
    scope.handles.get("ctc", command.ctc, Descriptor).settings = _settings(scope, command.settings)


@handler
def get_ctc_workspace(scope: Scope, command: pb.GetCtcWorkspace) -> list[Answer]:
    settings = scope.handles.get("ctc", command.ctc, Descriptor).settings
    x, labels = settings.widest(tuple(command.shape)), scope.operand("labels", command.labels)
    lengths, counts = (
        scope.operand(name, getattr(command, name)) if command.HasField(name) else None
        for name in ("input_lengths", "label_lengths")
    )
    check_labels(check_scores(settings, x, lengths)[1], labels, counts)
    given: Any = (each and each.host().astype("int64") for each in (labels, lengths, counts))
    targets = read_targets(settings, x.shape, *given)
    size = ctc.workspace_bytes(scope.backend, settings, x, targets, grad=True)
    return [Answer(Reply(workspace_bytes=min(size, 2**63 - 1)))]


def _settings(scope: Scope, message: pb.CtcSettings) -> CtcSettings:
    settings = decode_settings(message, CtcSettings)
    scope.backend.check_engine(settings.engine)
    return settings
