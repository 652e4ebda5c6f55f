"""The requests and responses of a Transcribe call."""

import math
import sys

import grpc

from seqwire._shared.checks import invalid
from seqwire._shared.framing import detach
from seqwire._shared.text.segments import Segment
from seqwire._shared.text_messages import encode_segment
from seqwire._shared.wire import RESPONSE_BYTES, SAMPLE_FORMATS
from seqwire.errors import SeqwireError
from seqwire.v1.transcribe_pb2 import TranscribeRequest, TranscribeResponse, TranscribeSettings
from seqwire_server.objects.memory import Account
from seqwire_server.objects.text import Decoder
from seqwire_server.sessions import Executor, Person
from seqwire_server.sessions.session import explain
from seqwire_server.sessions.transcription import Recording, Transcriber
from seqwire_server.sessions.transcription.readers import Aligning, Greedy, Reader, Searching
from seqwire_server.transport.conversation import Context
from seqwire_server.transport.inbox import decode
from seqwire_server.transport.metrics import Counts
from seqwire_server.transport.people import Caller
from seqwire_server.transport.registry import SessionRegistry

_SAMPLES = (TranscribeRequest.SAMPLES_FIELD_NUMBER,)
_WORD_BYTES = 40  # In a response, beside its text.


async def transcribe(
    executor: Executor,
    registry: SessionRegistry,
    caller: Caller,
    counts: Counts,
    context: Context,
    first: bytes,
) -> bool:
    """Serve one recording, and return whether another may follow. Raises the call's status."""
    request, samples = _decode(counts, first)
    if not request.HasField("settings"):
        raise invalid("settings", "missing", "them in the first request")
    async with registry.transcription(caller, request.settings.model) as model:
        try:
            await _converse(executor, caller.person, model, counts, context, request, samples)
        except (SeqwireError, MemoryError) as error:
            failure = explain(error, "transcribe")
            counts.add_failure(failure.code, failure.message)
            raise failure from None
    return request.settings.keep_open


async def _converse(
    executor: Executor,
    person: Person | None,
    model: Transcriber,
    counts: Counts,
    context: Context,
    request: TranscribeRequest,
    samples: bytes | memoryview,
) -> None:
    dtype = _check_input(model, request.settings)
    reader = _reader(executor, person, model, request.settings)
    # Its input is limited by its caller's share, and not by a session's quota.
    memory = Account("this recording", sys.maxsize, (person or executor.anonymous).memory)
    recording = Recording(model, dtype, reader, memory)
    frame_seconds = model.scorer.scores.frame_seconds
    try:
        await reader.begin()
        while True:
            if request.lines:
                if not isinstance(reader, Aligning):
                    raise invalid("lines", "given", "none without `align`")
                await reader.add_lines(request.lines[:])
            await recording.add(samples, request.finish)
            while recording.is_due:
                before, segments = recording.frames, await recording.take()
                counts.frames += recording.frames - before
                counts.transcribed_seconds += (recording.frames - before) * frame_seconds
                for response in _responses(
                    segments, recording.frames * frame_seconds, recording.is_done
                ):
                    counts.sent_bytes += len(response)
                    await context.write(response)
            if recording.is_done:
                return
            if (message := await context.read()) is grpc.aio.EOF:
                request, samples = TranscribeRequest(finish=True), b""
            else:
                request, samples = _decode(counts, message)
            if request.HasField("settings"):
                raise invalid("settings", "given again", "them in the first request only")
    finally:
        recording.close()


def _decode(counts: Counts, message: bytes) -> tuple[TranscribeRequest, bytes | memoryview]:
    counts.received_bytes += len(message)
    message, samples = detach(message, _SAMPLES)
    request = decode(TranscribeRequest, message)
    return request, request.samples if samples is None else samples


def _check_input(model: Transcriber, settings: TranscribeSettings) -> str:
    """Return the type of the samples."""
    dtype = SAMPLE_FORMATS.name(settings.format, "format")
    rate, width = model.scorer.sample_rate, model.scorer.width
    if settings.sample_rate != rate:
        expected = f"{rate}, the model's" if rate else "0, since the model takes features"
        raise invalid("sample_rate", settings.sample_rate, expected)
    if settings.width != width:
        expected = f"{width}, the model's features" if width else "0, since the model takes audio"
        raise invalid("width", settings.width, expected)
    if width and dtype != "float32":
        raise invalid("format", dtype, "float32, since the model takes features")
    return dtype


def _reader(
    executor: Executor, person: Person | None, model: Transcriber, settings: TranscribeSettings
) -> Reader:
    is_searched = settings.hotwords or settings.decoder_key
    if settings.align:
        if is_searched:
            raise invalid("align", "given with hot words or a decoder", "neither of those")
        return Aligning(model, executor.open_account("this alignment", person))
    if not (is_searched or model.has_lm):
        return Greedy(model)
    decoder = _find_decoder(model, settings.decoder_key) if settings.decoder_key else model.decoder
    return Searching(model, decoder, settings.hotwords[:])


def _find_decoder(model: Transcriber, key: bytes) -> Decoder:
    own = model.scorer.scores
    decoder = Decoder.find(key, len(own.alphabet.tokens), own.alphabet.blank)
    if not math.isclose(seconds := decoder.settings.scores.frame_seconds, own.frame_seconds):
        raise invalid("the decoder's frame_seconds", seconds, f"the model's {own.frame_seconds:g}")
    return decoder


def _responses(segments: list[Segment], done_seconds: float, final: bool) -> list[bytes]:
    responses, size_bytes = [TranscribeResponse(done_seconds=done_seconds)], 0
    for segment in segments:
        if size_bytes > RESPONSE_BYTES:
            responses.append(TranscribeResponse(done_seconds=done_seconds))
            size_bytes = 0
        encode_segment(segment, responses[-1].segments.add())
        size_bytes += 2 * len(segment.text.encode()) + _WORD_BYTES * (1 + len(segment.words))
    responses[-1].final = final
    return [response.SerializeToString() for response in responses]
