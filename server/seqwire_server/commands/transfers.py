"""Uploading and reading tensors."""

from collections.abc import Iterator

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._shared.wire import DTYPES, chunk_bytes
from seqwire.v1 import tensor_pb2 as pb
from seqwire.v1.compute_pb2 import Reply
from seqwire_server.commands.handler import Answer, handler
from seqwire_server.objects.scope import Scope, declared
from seqwire_server.objects.tensors import Storage


@handler
def upload(scope: Scope, command: pb.Upload) -> None:
    scope.check_result(command.result)
    shape, dtype = declared(command)
    scope.require(shape, dtype)
    storage = scope.empty(shape, dtype)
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
    if offset_bytes != (received := storage.nbytes - storage.missing_bytes):
        raise invalid("offset_bytes", offset_bytes, f"{received}, the bytes received so far")
    if len(data) > storage.missing_bytes:
        raise invalid("data", f"{len(data)} bytes", f"at most the {storage.missing_bytes} missing")
    if data:
        scope.backend.write(storage.array, offset_bytes, data)
        storage.missing_bytes -= len(data)


@handler
def read(scope: Scope, command: pb.Read) -> Iterator[Answer]:
    # The session runs nothing else until the last chunk is out, so no write can come between.
    source = scope.operand("source", message := command.source)
    early = None if message.HasField("view") else scope.early.find(source.storage)
    array = None if early else source.array
    if array is not None and not array.flags.c_contiguous:
        scope.require(source.shape, source.dtype)
        gathered = scope.storage(array, source.dtype)  # Counted for as long as the read lasts.
        array = gathered.array
    dtype, total = DTYPES.number(source.dtype), checks.nbytes(source.shape, source.dtype)
    step = chunk_bytes(total)
    for offset in range(0, total or 1, step):
        size, reply = min(step, total - offset), Reply()
        chunk = reply.read_chunk
        chunk.dtype, chunk.offset_bytes, chunk.last = dtype, offset, offset + size == total
        if shape := source.shape:
            chunk.shape.extend(shape)
        yield Answer(reply, early or scope.backend.download(array, offset, size), size + 128)
