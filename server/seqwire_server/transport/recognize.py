"""The Recognize call."""

import grpc
import numpy as np
from numpy.typing import NDArray

from seqwire._rules.checks import invalid
from seqwire.v1.recognize_pb2 import RecognizeRequest, RecognizeResponse
from seqwire_server.sessions.streams import MAX_TURN_FRAMES, Batcher, Stream
from seqwire_server.transport.conversation import Context
from seqwire_server.transport.inbox import decode
from seqwire_server.transport.metrics import Counts
from seqwire_server.transport.roster import Roster

MAX_LABELS = 250_000  # Of a stream. They must fit in its final response.


async def recognize(
    models: dict[str, Batcher], roster: Roster, counts: Counts, context: Context
) -> None:
    """A stream has one chunk under way at a time. Later ones wait in gRPC, which holds back their
    sender, and a caller who stops reading holds up nothing but this."""
    with roster.stream():
        if (message := await context.read()) is grpc.aio.EOF:
            return
        request = decode(RecognizeRequest, message)
        if (model := models.get(request.model)) is None:
            served = ", ".join(models) or "none; start the server with --model NAME=FILE"
            raise invalid(
                "model", repr(request.model), f"one that is served: {served}", "NOT_FOUND"
            )
        stream = model.open()
        try:
            while True:
                counts.received_bytes += len(message)
                frames, known = _frames(request, model, stream), len(stream.labels)
                for start in range(0, len(frames), MAX_TURN_FRAMES):
                    await model.decode(stream, frames[start : start + MAX_TURN_FRAMES])
                counts.frames += len(frames)
                await context.write(_response(counts, stream, known, final=False))
                if (message := await context.read()) is grpc.aio.EOF:
                    break
                if (request := decode(RecognizeRequest, message)).model:
                    raise invalid("model", "given again", "it in the first request only")
        finally:
            model.close(stream)
    await context.write(_response(counts, stream, 0, final=True))


def _frames(request: RecognizeRequest, model: Batcher, stream: Stream) -> NDArray[np.float32]:
    data, width = request.features, model.info.input_size
    if request.width != width and (data or request.width):
        raise invalid("width", request.width, f"{width}, the model's features in a frame")
    if len(data) % (4 * width):
        raise invalid("features", f"{len(data)} bytes", f"whole frames of {4 * width}")
    frames = np.ndarray((len(data) // (4 * width), width), "<f4", data)
    if not np.isfinite(frames).all():
        frame, feature = np.argwhere(~np.isfinite(frames))[0]
        where = f"features[{stream.frames_seen + frame}][{feature}]"
        raise invalid(where, frames[frame, feature], "a finite number")
    return frames


def _response(counts: Counts, stream: Stream, first: int, final: bool) -> bytes:
    response = RecognizeResponse(frames_seen=stream.frames_seen, score=stream.score, final=final)
    if len(stream.labels) > first:
        if len(stream.labels) > MAX_LABELS:
            raise invalid("the stream", f"over {MAX_LABELS:,} labels", "a new one before that")
        response.labels.extend(stream.labels[first:].tolist())
        response.frames.extend(stream.frames[first:].tolist())
    encoded = response.SerializeToString()
    counts.sent_bytes += len(encoded)
    return encoded
