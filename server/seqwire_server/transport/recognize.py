"""The Recognize call."""

import math

import grpc
import numpy as np
from numpy.typing import NDArray

from seqwire._rules.checks import invalid
from seqwire._wire import MAX_CHUNK_FRAMES
from seqwire.v1.recognize_pb2 import RecognizeRequest, RecognizeResponse
from seqwire_server.sessions.streams import MAX_TURN_FRAMES, Batcher, Stream
from seqwire_server.transport.conversation import Context
from seqwire_server.transport.inbox import decode
from seqwire_server.transport.metrics import Counts


async def recognize(
    models: dict[str, Batcher], counts: Counts, message: bytes, context: Context
) -> bytes:
    """Serve a stream from its first message on, and return its final response.

    It has one chunk under way at a time. Later ones wait in gRPC, which holds back their sender,
    and a caller who stops reading holds up nothing but this.
    """
    request = decode(RecognizeRequest, message)
    if (model := models.get(request.model)) is None:
        served = ", ".join(models) or "none; start the server with --model NAME=FILE"
        raise invalid("model", repr(request.model), f"one that is served: {served}", "NOT_FOUND")
    stream, width = model.open(), model.info.input_size
    try:
        while True:
            frames = _frames(request, width, stream)
            for start in range(0, len(frames), MAX_TURN_FRAMES):
                await model.decode(stream, frames[start : start + MAX_TURN_FRAMES])
            counts.received_bytes += len(message)
            counts.frames += len(frames)
            await context.write(_response(counts, stream, final=False))
            if (message := await context.read()) is grpc.aio.EOF:
                return _response(counts, stream, final=True)
            if (request := decode(RecognizeRequest, message)).model:
                raise invalid("model", "given again", "it in the first request only")
    finally:
        model.close(stream)


def _frames(request: RecognizeRequest, width: int, stream: Stream) -> NDArray[np.float32]:
    data = request.features
    if request.width != width and (data or request.width):
        raise invalid("width", request.width, f"{width}, the model's features in a frame")
    count, rest = divmod(len(data), 4 * width)
    if rest or count > MAX_CHUNK_FRAMES:
        expected = f"whole frames of {4 * width}, and at most {MAX_CHUNK_FRAMES:,}"
        raise invalid("features", f"{len(data)} bytes", expected)
    flat = np.frombuffer(data, "<f4")
    # The sum of squares is the quickest look, and all but always the only one.
    if not math.isfinite(flat.dot(flat)) and len(wrong := np.flatnonzero(~np.isfinite(flat))):
        frame, feature = divmod(wrong[0], width)
        where = f"features[{stream.frames_seen + frame}][{feature}]"
        raise invalid(where, flat[wrong[0]], "a finite number")
    return flat.reshape(count, width)


def _response(counts: Counts, stream: Stream, final: bool) -> bytes:
    response = RecognizeResponse(frames_seen=stream.frames_seen, score=stream.score, final=final)
    if stream.labels:
        response.labels.extend(stream.labels)
        response.frames.extend(stream.frames)
        stream.labels, stream.frames = [], []
    encoded = response.SerializeToString()
    counts.sent_bytes += len(encoded)
    return encoded
