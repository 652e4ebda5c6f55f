"""The CtcLoss call: ordinary commands, in a session that lasts for one request."""

import asyncio
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from seqwire._shared import checks
from seqwire._shared.wire import DTYPES, MAX_MESSAGE_BYTES, decode_error
from seqwire.errors import OutOfMemoryError
from seqwire.v1 import ctc_pb2 as pb
from seqwire.v1.compute_pb2 import Command, Reply, SessionResponse
from seqwire.v1.tensor_pb2 import DATA_TYPE_UNSPECIFIED, Literal, Operand, Read
from seqwire_server.sessions import Answer, Executor, Person
from seqwire_server.transport.replies import encode_response

_CTC, _LOSS, _GRAD = 1, 2, 3  # Handles. The read of a result has its handle for an id.

# Each of a response's two fields has up to five bytes before its floats.
_MAX_RESULTS = (MAX_MESSAGE_BYTES - 10) // 4
_MAX_SHORT_BYTES = 16 << 10  # Converting such a message takes less time than a helper thread would.

_T = TypeVar("_T")


async def ctc_loss(
    executor: Executor, person: Person | None, request: pb.CtcLossRequest
) -> pb.CtcLossResponse:
    """Raises the `SeqwireError` of the first check or command that fails."""
    commands = await _convert(_commands, request, request.ByteSize())
    message = await encode_response(await _run(executor, person, commands), lambda: False) or b""
    return await _convert(_response, message, len(message))


async def _convert(function: Callable[[Any], _T], given: object, size_bytes: int) -> _T:
    is_short = size_bytes <= _MAX_SHORT_BYTES
    return function(given) if is_short else await asyncio.to_thread(function, given)


def _commands(request: pb.CtcLossRequest) -> list[Command]:
    _check_sizes(request)
    create = pb.CreateCtc(result=_CTC, settings=request.settings)
    create.settings.dtype = DATA_TYPE_UNSPECIFIED
    lengths = request.input_lengths
    loss = pb.CtcLoss(
        ctc=_CTC,
        x=_literal(request.x, "float32", request.shape),
        labels=_literal([label for row in request.labels for label in row.labels], "int64"),
        input_lengths=_literal(lengths, "int64") if lengths else None,
        label_lengths=_literal([len(row.labels) for row in request.labels], "int64"),
        reduction=request.reduction,
        result_loss=_LOSS,
        result_grad=_GRAD if request.grad else 0,
    )
    results = [_LOSS, _GRAD] if request.grad else [_LOSS]
    reads = [Command(id=each, read=Read(source=Operand(handle=each))) for each in results]
    return [Command(create_ctc=create), Command(ctc_loss=loss), *reads]


def _check_sizes(request: pb.CtcLossRequest) -> None:
    """Check what the commands would blame on fields that this request does not have."""
    shape = checks.valid_shape("shape", tuple(request.shape))
    if len(shape) != 3:
        raise checks.invalid("shape", shape, "three axes")
    if len(request.x) != (size := math.prod(shape)):
        raise checks.invalid("len(x)", len(request.x), f"{size}, for the shape {shape}")
    batch = shape[0 if request.settings.batch_first else 1]
    if len(request.labels) != batch:
        raise checks.invalid("len(labels)", len(request.labels), f"{batch}, as in shape")
    losses = 1 if request.reduction in (pb.REDUCTION_SUM, pb.REDUCTION_MEAN) else batch
    if (results := losses + request.grad * size) > _MAX_RESULTS:
        raise OutOfMemoryError(
            f"the response would have {results:,} numbers, but a message holds {_MAX_RESULTS:,}. "
            "Use a session"
        )


def _literal(values: Iterable[Any], dtype: str, shape: Sequence[int] = ()) -> Operand:
    array = np.fromiter(values, np.dtype(dtype).newbyteorder("<"))
    literal = Literal(dtype=DTYPES.number(dtype), shape=shape or array.shape, data=array.tobytes())
    return Operand(literal=literal)


async def _run(executor: Executor, person: Person | None, commands: list[Command]) -> list[Answer]:
    session = executor.open_session(person or executor.anonymous)
    try:
        session.begin(commands)
        answers, finished = [], False
        while not finished:
            more, finished = await executor.turns.take(session)
            answers += more
        return answers
    finally:
        await executor.turns.close(session)


def _response(message: bytes) -> pb.CtcLossResponse:
    replies = SessionResponse.FromString(message).replies
    for reply in replies:
        if reply.HasField("failure"):
            raise decode_error(reply.failure)
    return pb.CtcLossResponse(loss=_floats(replies, _LOSS), grad=_floats(replies, _GRAD))


def _floats(replies: Iterable[Reply], handle: int) -> list[float]:
    data = b"".join(reply.read_chunk.data for reply in replies if reply.command_id == handle)
    values: list[float] = np.frombuffer(data, "<f4").tolist()
    return values
