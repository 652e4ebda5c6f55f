"""Commands that make, move and combine tensors."""

from collections.abc import Iterator

import numpy as np

from seqwire._shared.rules import checks, tensors
from seqwire._shared.rules.checks import invalid
from seqwire._shared.wire import DTYPES, OPERATORS, chunk_bytes
from seqwire.v1 import tensor_pb2 as pb
from seqwire.v1.compute_pb2 import Reply
from seqwire_server.ops.handler import Answer, handler
from seqwire_server.ops.scope import Scope, declared
from seqwire_server.ops.values import Literal, Storage


@handler
def zeros(scope: Scope, command: pb.Zeros) -> None:
    scope.check_results(command, "result")
    scope.handles.bind(command.result, scope.zeros(*declared(command)))


@handler
def upload(scope: Scope, command: pb.Upload) -> None:
    scope.check_results(command, "result")
    shape, dtype = declared(command)
    scope.require(shape, dtype)
    storage = scope.storage(scope.backend.empty(shape, dtype), dtype)
    storage.missing_bytes = checks.nbytes(shape, dtype)
    _append(scope, storage, 0, data := command.data)
    if storage.is_mirrored() and not storage.missing_bytes:
        storage.remember(np.frombuffer(data, dtype).reshape(shape))
    scope.handles.bind(command.result, storage)


@handler
def upload_chunk(scope: Scope, command: pb.UploadChunk, tail: memoryview | None = None) -> None:
    """`tail` is the chunk's data, if the transport has kept that out of the message."""
    storage = scope.handles.get("handle", command.handle, Storage)
    _append(scope, storage, command.offset_bytes, tail or command.data)


def _append(scope: Scope, storage: Storage, offset_bytes: int, data: bytes | memoryview) -> None:
    if offset_bytes != (received := storage.array.nbytes - storage.missing_bytes):
        raise invalid("offset_bytes", offset_bytes, f"{received}, the bytes received so far")
    if len(data) > storage.missing_bytes:
        raise invalid("data", f"{len(data)} bytes", f"at most the {storage.missing_bytes} missing")
    if data:
        scope.backend.write(storage.array, offset_bytes, data)
        storage.missing_bytes -= len(data)


@handler
def read(scope: Scope, command: pb.Read) -> Iterator[Answer]:
    # The session runs nothing else until the last chunk is out, so no write can come between.
    source = scope.operand("source", command.source)
    array = source.array
    if not array.flags.c_contiguous:
        scope.require(source.shape, source.dtype)
        gathered = scope.storage(array, source.dtype)  # Counted for as long as the read lasts.
        array = gathered.array
    dtype, total = DTYPES.number(source.dtype), array.nbytes
    early = None if command.source.HasField("view") else scope.early.find(source.storage)
    step = chunk_bytes(total)
    for offset in range(0, max(total, 1), step):
        size, reply = min(step, total - offset), Reply()
        chunk = reply.read_chunk
        chunk.dtype, chunk.offset_bytes, chunk.last = dtype, offset, offset + size == total
        chunk.shape.extend(source.shape)
        yield Answer(reply, early or scope.backend.download(array, offset, size), size + 128)


@handler
def copy(scope: Scope, command: pb.Copy) -> None:
    target, source = scope.target("target", command.target), scope.operand("source", command.source)
    tensors.copy(target, source)
    values = source.array
    if source.storage is target.storage:
        scope.require(source.shape, source.dtype)
        values = values.copy()
    scope.backend.xp.copyto(target.array, values)
    target.storage.version += 1
    if command.resets:
        target.storage.reset_version = target.storage.version
    if isinstance(source, Literal) and not command.target.HasField("view"):
        target.storage.remember(source.host())


@handler
def cast(scope: Scope, command: pb.Cast) -> None:
    scope.check_results(command, "result")
    source, dtype = scope.operand("source", command.source), DTYPES.name(command.dtype, "dtype")
    scope.require(source.shape, dtype)
    scope.bind(dtype, (command.result, scope.backend.dense(source.array, dtype, copy=True)))


@handler
def arithmetic(scope: Scope, command: pb.Arithmetic) -> None:
    scope.check_results(command, "result")
    operator = OPERATORS.name(command.operator, "operator")
    a, b = scope.operand("a", command.a), scope.operand("b", command.b)
    shape = tensors.arithmetic(operator, a, b)
    scope.require(shape, a.dtype)
    result = scope.backend.empty(shape, a.dtype)
    getattr(scope.backend.xp, operator)(a.array, b.array, result)
    scope.bind(a.dtype, (command.result, result))


@handler
def matmul(scope: Scope, command: pb.Matmul) -> None:
    scope.check_results(command, "result")
    a, b = scope.operand("a", command.a), scope.operand("b", command.b)
    shape = tensors.matmul(a, b)
    backend, wide = scope.backend, checks.sum_dtype(a.dtype)
    widened = (a.shape, b.shape, shape) if wide != a.dtype else ()
    scratch = sum(checks.nbytes(each, wide) for each in widened)
    scope.memory.require(checks.nbytes(shape, a.dtype) + scratch)
    if 0 in a.shape or 0 in b.shape:
        product = backend.zeros(shape, a.dtype)
    else:
        factors = backend.convert(a.array, wide), backend.convert(b.array, wide)
        product = backend.xp.asarray(backend.xp.matmul(*factors))
    scope.bind(a.dtype, (command.result, product))


@handler
def concatenate(scope: Scope, command: pb.Concatenate) -> None:
    scope.check_results(command, "result")
    parts = [scope.operand(f"parts[{index}]", part) for index, part in enumerate(command.parts)]
    scope.require(tensors.concatenate(parts, command.axis), parts[0].dtype)
    joined = scope.backend.xp.concatenate([part.array for part in parts], command.axis)
    scope.bind(parts[0].dtype, (command.result, joined))
