"""The Compute service."""

import asyncio
import itertools
import time
from typing import Any, NoReturn

import grpc

from seqwire._framing import detach
from seqwire._wire import SERVICE, UPLOAD_PATH
from seqwire.errors import SeqwireError
from seqwire.v1 import compute_pb2 as pb
from seqwire.v1.ctc_pb2 import CtcLossRequest, CtcLossResponse
from seqwire_server.sessions import Answer, Executor, Session, Turn
from seqwire_server.transport import stateless
from seqwire_server.transport.replies import encode_response

# Turns' worth of answers that may wait for a slow reader before its session pauses.
MAX_UNSENT_TURNS = 4

_Context = grpc.aio.ServicerContext[Any, Any]
_Unsent = asyncio.Queue[list[Answer] | None]


class Compute:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._started = time.monotonic()

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Any] = {
            "Session": grpc.stream_stream_rpc_method_handler(self._session, _decode_request),
            "GetInfo": grpc.unary_unary_rpc_method_handler(
                self._get_info, pb.GetInfoRequest.FromString, pb.GetInfoResponse.SerializeToString
            ),
            "CtcLoss": grpc.unary_unary_rpc_method_handler(
                self._ctc_loss, CtcLossRequest.FromString, CtcLossResponse.SerializeToString
            ),
        }
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    async def _get_info(self, _: pb.GetInfoRequest, context: _Context) -> pb.GetInfoResponse:
        activity = pb.Activity(uptime_seconds=time.monotonic() - self._started)
        return pb.GetInfoResponse(server=self._executor.info(), activity=activity)

    async def _ctc_loss(self, request: CtcLossRequest, context: _Context) -> CtcLossResponse:
        try:
            return await stateless.ctc_loss(self._executor, request)
        except SeqwireError as error:
            await context.abort(grpc.StatusCode[error.code], error.message)

    async def _session(self, _: object, context: _Context) -> None:
        if (received := await context.read()) is grpc.aio.EOF:
            return
        first, _ = received
        if first.hello.revision < 1 or first.batch_number or first.commands:
            await _refuse(context, "a session begins with a hello alone, of revision 1 or later")
        await context.write(pb.SessionResponse(welcome=self._executor.info()).SerializeToString())

        session = self._executor.open_session()
        unsent: _Unsent = asyncio.Queue(MAX_UNSENT_TURNS)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_send_answers(unsent, context))
                complaint = await self._run_batches(session, unsent, context, tasks)
                await unsent.put(None)
        except* grpc.aio.InternalError:
            complaint = None  # The client left in the middle of a reply.
        finally:
            await self._executor.close_session(session)
        if complaint:
            await _refuse(context, complaint)

    async def _run_batches(
        self, session: Session, unsent: _Unsent, context: _Context, tasks: asyncio.TaskGroup
    ) -> str | None:
        """Run requests until the stream ends. Return what is wrong with one that ends it early."""
        running: asyncio.Task[None] | None = None
        for expected in itertools.count(1):
            received = await context.read()  # While the batch before it runs.
            if running is not None:
                await running
            if received is grpc.aio.EOF:
                break
            request, tail = received
            if request.batch_number != expected or request.HasField("hello"):
                return f"expected batch {expected} and no hello; got batch {request.batch_number}"
            session.begin(request.commands, tail)
            first_turn = self._executor.take_turn(session)  # Sooner than the task could ask.
            running = tasks.create_task(self._finish_batch(session, first_turn, unsent))
        return None

    async def _finish_batch(self, session: Session, turn: Turn, unsent: _Unsent) -> None:
        while True:
            answers, finished = await turn
            if answers:
                await unsent.put(answers)
            if finished:
                return
            turn = self._executor.take_turn(session)


def _decode_request(message: bytes) -> tuple[pb.SessionRequest, memoryview | None]:
    message, tail = detach(message, UPLOAD_PATH)
    return pb.SessionRequest.FromString(message), tail


async def _send_answers(unsent: _Unsent, context: _Context) -> None:
    """Send answers as the device finishes them, while the session goes on queueing work."""
    while answers := await unsent.get():
        await context.write(await encode_response(answers))


async def _refuse(context: _Context, details: str) -> NoReturn:
    await context.abort(grpc.StatusCode.INVALID_ARGUMENT, details)
