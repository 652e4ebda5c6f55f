"""Commands of recurrent layers."""

import dataclasses
from typing import Any

from seqwire._shared.rules import checks
from seqwire._shared.rules.rnn import RnnShapes
from seqwire.v1 import rnn_pb2 as pb
from seqwire.v1.compute_pb2 import Reply
from seqwire_server.backends import Array
from seqwire_server.backends.rnn.engine import States
from seqwire_server.ops.handler import Answer, handler
from seqwire_server.ops.layers import Recurrent, Run
from seqwire_server.ops.scope import Scope
from seqwire_server.ops.values import Value, frame_counts


class RnnRun(Run[Recurrent]):
    noun = "a pass of a recurrent layer"
    shapes: RnnShapes


@handler
def rnn_forward(scope: Scope, command: pb.RnnForward) -> None:
    layer = scope.handles.get("layer", command.layer, Recurrent)
    settings, x = layer.settings, scope.operand("x", command.x)
    lengths, h, c = (scope.optional(command, name) for name in ("lengths", "h", "c"))
    packed = command.HasField("packed_frames")
    padded = settings.padded(x, lengths, command.packed_frames) if packed else x
    shapes = settings.forward(padded, lengths, h, c)
    results = ("result_y", "result_h", "result_c")[: 3 if shapes.c else 2]
    scope.check_results(command, *results, optional="result_run")
    size = sum(checks.nbytes(shape, settings.dtype) for shape in shapes[1:] if shape)
    scope.memory.require(size)
    frames, batch = checks.frames_and_batch(padded, settings.batch_first, "input_size")
    counts = frame_counts("lengths", lengths, frames, batch)
    rows = int(counts.sum())
    if packed and rows != x.shape[0]:
        raise checks.invalid("x.shape", x.shape, f"{rows} rows, the sum of the lengths")
    scope.memory.require(size + layer.engine.scratch_bytes(rows, command.training))

    random = layer.random(scope) if command.training else None
    version = sum(parameter.version for parameter in layer.parameters.values())
    y, last, tape = layer.engine.forward(x.array, frames, counts, _states(h, c), version, random)

    _bind(scope, command, results, settings.dtype, y, *last)
    if command.result_run:
        run = RnnRun(scope, layer, tape, layer.parameters)
        run.shapes = shapes
        scope.handles.bind(command.result_run, run)


@handler
def rnn_backward(scope: Scope, command: pb.RnnBackward) -> None:
    run = scope.handles.get("run", command.run, RnnRun)
    results = ("result_dx", "result_dh", "result_dc")[: 3 if run.shapes.c else 2]
    scope.check_results(command, *results)
    layer, tape = run.layer, run.tape()
    dy = scope.operand("dy", command.dy)
    dh, dc = scope.optional(command, "dh"), scope.optional(command, "dc")
    layer.settings.backward(run.shapes, dy, dh, dc)
    scratch = layer.engine.scratch_bytes(tape.packing.rows, training=False)
    scope.memory.require(checks.nbytes(run.shapes.x, dy.dtype) + scratch)

    run.begin_backward(scope, command.retain)
    dx, first = layer.engine.backward(tape, dy.array, _states(dh, dc), command.retain)

    _bind(scope, command, results, dy.dtype, dx, *first)


@handler
def get_rnn_state(scope: Scope, command: pb.GetRnnState) -> list[Answer]:
    layer = scope.handles.get("layer", command.layer, Recurrent)
    settings = layer.settings
    state = pb.RnnState(
        **dataclasses.asdict(layer.engine.report()),
        input_size=settings.input_size,
        hidden_size=settings.hidden_size,
        proj_size=settings.proj_size,
        bias=settings.bias,
        layout="packed",
        dropout_state=layer.random(scope).state,
    )
    return [Answer(Reply(rnn_state=state), size_bytes=state.ByteSize() + 32)]


def _states(h: Value | None, c: Value | None) -> States:
    return States(None if h is None else h.array, None if c is None else c.array)


def _bind(scope: Scope, command: Any, names: tuple[str, ...], dtype: str, *arrays: Array) -> None:
    scope.bind(dtype, *zip((getattr(command, name) for name in names), arrays, strict=False))
