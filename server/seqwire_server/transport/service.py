"""The Compute service. A method takes and gives bytes, and a `SeqwireError` is its status."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, cast

import grpc

from seqwire._shared.operations import TABLE
from seqwire._shared.wire import FULL_TRAILER, SERVICE
from seqwire.errors import InvalidArgumentError, SeqwireError, UnavailableError
from seqwire.v1 import compute_pb2 as pb
from seqwire.v1.call_pb2 import OperationInfo
from seqwire.v1.ctc_pb2 import CtcLossRequest
from seqwire.v1.recognize_pb2 import RecognizeManyRequest, RecognizeRequest
from seqwire_server.sessions import Executor
from seqwire_server.sessions.session import explain
from seqwire_server.transport import stateless
from seqwire_server.transport.conversation import Context
from seqwire_server.transport.inbox import decode
from seqwire_server.transport.metrics import Counts
from seqwire_server.transport.people import Caller, People
from seqwire_server.transport.places import FullError
from seqwire_server.transport.recognize import Utterance
from seqwire_server.transport.recognize_many import StreamGroup
from seqwire_server.transport.registry import SessionRegistry
from seqwire_server.transport.results import MAX_DETAILS
from seqwire_server.transport.transcribe import transcribe

HELLO_SECONDS = 30.0

_Method = Callable[[Any, Context], Awaitable[bytes | None]]

_OPERATIONS = [OperationInfo(name=name, signature=each.signature()) for name, each in TABLE.items()]


class Compute:
    def __init__(
        self, executor: Executor, registry: SessionRegistry, people: People, counts: Counts
    ) -> None:
        self._people = people
        self._executor, self._registry, self._counts = executor, registry, counts
        self._started = time.monotonic()

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Any] = {
            "Session": grpc.stream_stream_rpc_method_handler(_with_status(self._session)),
            "Transcribe": grpc.stream_stream_rpc_method_handler(_with_status(self._transcribe)),
            "GetInfo": grpc.unary_unary_rpc_method_handler(_with_status(self._get_info)),
            "CtcLoss": grpc.unary_unary_rpc_method_handler(_with_status(self._ctc_loss)),
            "Recognize": grpc.stream_stream_rpc_method_handler(_with_status(self._recognize)),
            "RecognizeMany": grpc.stream_stream_rpc_method_handler(_with_status(self._many)),
        }
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    def _caller(self, context: Context) -> Caller:
        """Ask just before admitting, since a token may be removed while its call waits."""
        return self._people.identify(context.invocation_metadata())

    async def _get_info(self, message: bytes, _: Context) -> bytes:
        decode(pb.GetInfoRequest, message)
        counts = self._counts
        activity = pb.Activity(
            uptime_seconds=time.monotonic() - self._started,
            sessions=counts.sessions,
            disconnected_sessions=counts.disconnected_sessions,
            commands=counts.commands,
            received_bytes=counts.received_bytes,
            sent_bytes=counts.sent_bytes,
            streams=counts.streams,
            frames=counts.frames,
            people=[
                each
                for each in self._people.usage()
                if each.sessions or each.streams or each.memory_bytes or each.device_seconds
            ],
        )
        response = pb.GetInfoResponse(
            server=self._executor.info(), activity=activity, operations=_OPERATIONS
        )
        return response.SerializeToString()

    async def _ctc_loss(self, message: bytes, context: Context) -> bytes:
        self._counts.received_bytes += len(message)
        with self._registry.visit(person := self._caller(context).person):
            self._counts.commands += 1
            request = decode(CtcLossRequest, message)
            response = await stateless.ctc_loss(self._executor, person, request)
        encoded = response.SerializeToString()
        self._counts.sent_bytes += len(encoded)
        return encoded

    async def _recognize(self, _: object, context: Context) -> None:
        if (message := await _first_message(context)) is None:
            return
        self._counts.received_bytes += len(message)
        first = decode(RecognizeRequest, message)
        if first.HasField("resume"):
            utterance = self._registry.resume_streams(first.resume.secret, Utterance)
        else:
            caller = self._caller(context)
            utterance = self._registry.open_stream(caller, first.model, first.resumable)
        await utterance.attend(context, first)

    async def _many(self, _: object, context: Context) -> None:
        if (message := await _first_message(context)) is None:
            return
        self._counts.received_bytes += len(message)
        first = decode(RecognizeManyRequest, message)
        if first.HasField("resume"):
            group = self._registry.resume_streams(first.resume.secret, StreamGroup)
        else:
            group = self._registry.open_group(self._caller(context))
        await group.attend(context, first)

    async def _transcribe(self, _: object, context: Context) -> None:
        # No status can interrupt a response here, so the headers go with the first.
        while (message := await _first_message(context, with_headers=False)) is not None:
            terms = self._executor, self._registry, self._caller(context), self._counts
            if not await transcribe(*terms, context, message):
                return

    async def _session(self, _: object, context: Context) -> None:
        if (message := await _first_message(context)) is None:
            return
        first = decode(pb.SessionRequest, message)
        hello, received = first.hello, first.responses_received
        extra = first.batch_number or first.commands or first.close
        if hello.revision < 1 or extra or (received and not hello.secret):
            raise InvalidArgumentError(
                "a session begins with a hello alone, of revision 1 or later"
            )
        if hello.secret:
            conversation = self._registry.resume(hello.secret, context.peer())
        else:
            caller = self._caller(context)
            conversation = self._registry.open(caller, hello.resumable, context.peer())
        await conversation.attend(context, received, hello.attempt)


async def _first_message(context: Context, with_headers: bool = True) -> bytes | None:
    """Until it has come, a stream counts against no limit."""
    try:
        async with asyncio.timeout(HELLO_SECONDS):
            message = await context.read()
    except TimeoutError:
        raise UnavailableError(f"no hello came in {HELLO_SECONDS:g} s") from None
    if message is grpc.aio.EOF:
        return None
    # Now, or a status could find them still on their way with a response, and never be sent.
    if with_headers:
        await context.send_initial_metadata(())
    return cast("bytes", message)


def _with_status(method: _Method) -> Any:
    async def call(request: object, context: Context) -> bytes | None:
        try:
            return await method(request, context)
        except (SeqwireError, MemoryError) as cause:
            error = explain(cause, None)
            trailers = ((FULL_TRAILER, error.kind),) if isinstance(error, FullError) else ()
            await context.abort(grpc.StatusCode[error.code], error.message[:MAX_DETAILS], trailers)

    return call
