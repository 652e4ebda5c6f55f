"""Live streams that share their RecognizeMany calls."""

import asyncio
import copy
from collections.abc import Callable

import grpc

from seqwire._shared.checks import invalid
from seqwire._shared.wire import HEARTBEAT_SECONDS, MAX_UNANSWERED_CHUNKS, max_chunk_frames
from seqwire.errors import OutOfMemoryError, SeqwireError
from seqwire.v1.recognize_pb2 import OpenStream, RecognizeManyRequest, RecognizeManyResponse
from seqwire_server.sessions.session import explain
from seqwire_server.sessions.streams import Batcher, Stream
from seqwire_server.transport.chunks import check_finite, check_width, is_finite
from seqwire_server.transport.conversation import Context
from seqwire_server.transport.inbox import decode
from seqwire_server.transport.metrics import Counts
from seqwire_server.transport.results import Results
from seqwire_server.transport.resumable import Resumable

# Responses without a receipt may take this much for each open stream, and for two more.
MAX_KEPT_BYTES = 16 << 20
MAX_ENTRIES = 8192  # In each list of a request, which holds up the event loop while it is taken.


# Admits a stream to the model of that name. Returns the model, and what gives up the place.
TakePlace = Callable[[str], tuple[Batcher, Callable[[], None]]]


class StreamGroup(Resumable):
    """It reads each request as it comes, so that no stream waits behind another's chunks. The
    limit on a stream's unanswered chunks bounds what it holds.

    Args:
        on_empty: told whenever it comes to have no streams, or to have some again.
    """

    farewell_seconds = 0.25

    def __init__(
        self,
        take_place: TakePlace,
        counts: Counts,
        secret: bytes,
        lease_seconds: float,
        on_empty: Callable[[bool], None],
        on_end: Callable[[], None],
    ) -> None:
        super().__init__(counts, secret, lease_seconds, on_end)
        self._take_place, self._on_empty = take_place, on_empty
        self._results = Results()
        self._streams: dict[int, Stream] = {}
        self._places: dict[int, Callable[[], None]] = {}
        self._taking: dict[int, Stream] = {}  # Those that take chunks.
        self._opening: dict[int, asyncio.Task[None]] = {}
        self._endings: dict[int, SeqwireError | None] = {}  # They follow the last chunk's result.

    # For the models

    def decoded(self, stream: Stream, labels: list[int], frames: list[int]) -> None:
        self._counts.frames += stream.frames_seen - stream.frames_answered
        stream.frames_answered = stream.frames_seen
        if stream.search:
            self._results.add_words(stream, final=False)
        self._results.add_chunk(stream, labels, frames)
        if stream.number in self._endings and not stream.chunks:
            self._conclude(stream, self._endings[stream.number])

    def failed(self, stream: Stream, error: SeqwireError) -> None:
        self._conclude(stream, error)

    # Calls

    async def _converse(self, context: Context, first: RecognizeManyRequest) -> bool:
        if first.end:
            return True
        if first.HasField("resume"):
            self._results.rewind(first.resume.responses_received)
        else:
            self._take(first)
            self._on_empty(not self._streams)
        terms = RecognizeManyResponse(secret=self._secret, lease_seconds=self._lease_seconds)
        await self._write(context, terms.SerializeToString())
        reader, news = asyncio.create_task(self._read_all(context)), self._results.news
        reader.add_done_callback(lambda _: news.set())
        heartbeat = _sleep_and_set(news)
        try:
            while not reader.done():
                if heartbeat.done():
                    heartbeat = _sleep_and_set(news)
                    await self._write(context, terms.SerializeToString())
                elif (response := self._results.take()) is not None:
                    await self._write(context, response)
                elif self._ended:
                    break
                else:
                    await news.wait()
            if self._ended:
                raise copy.copy(self._reason)
            return reader.result()
        finally:
            reader.cancel()
            heartbeat.cancel()

    async def _read_all(self, context: Context) -> bool:
        try:
            while (message := await self._read(context)) is not None and not self._ended:
                if (request := decode(RecognizeManyRequest, message)).end:
                    self._release()  # The writer may be stuck.
                    return True
                self._take(request)
        except SeqwireError as error:
            self._fail(error)
        except grpc.aio.BaseError:
            pass
        return False

    def _fail(self, error: SeqwireError) -> None:
        if not self._ended:
            self._counts.add_failure(error.code, error.message)
            self.end(error)

    def _release(self) -> None:
        for stream in list(self._streams.values()):
            self._remove(stream)
        self._results.news.set()

    # Requests

    def _take(self, request: RecognizeManyRequest) -> None:
        results = self._results
        expected = results.requests_received + 1
        if not 0 < request.number <= expected:
            raise invalid("number", request.number, str(expected))
        if request.number < expected:
            return  # An earlier call brought it.
        for name in ("close", "open", "streams", "finish"):
            if (count := len(getattr(request, name))) > MAX_ENTRIES:
                raise invalid(name, f"{count:,} long", f"at most {MAX_ENTRIES:,} in a request")
        results.confirm(request.responses_received)
        if results.kept_bytes > MAX_KEPT_BYTES * (len(self._streams) + 2):
            raise OutOfMemoryError("too many responses are not confirmed by responses_received")
        results.requests_received = expected
        for number in request.close:
            if stream := self._streams.get(number):
                self._remove(stream)
            results.add_event("closed", number)
        for opening in request.open:
            self._open(opening)
        self._feed(request)
        for number in request.finish:
            if stream := self._taking.get(number):
                self._end_after_chunks(stream, None)
            else:
                self._refuse_unopened(number)

    def _open(self, asked: OpenStream) -> None:
        if (number := asked.stream) in self._streams:
            raise invalid("stream", number, "a number that no open stream has")
        try:
            model, self._places[number] = self._take_place(asked.model)
        except SeqwireError as error:
            self._results.add_failure(number, error)
            return
        stream = self._streams[number] = model.open(self, number)
        self._on_empty(False)
        if asked.HasField("search"):
            self._opening[number] = asyncio.create_task(self._open_with_search(stream, asked))
        else:
            self._opened(stream)

    async def _open_with_search(self, stream: Stream, asked: OpenStream) -> None:
        try:
            await stream.model.add_search(stream, asked.search)
        except Exception as error:
            self._conclude(stream, explain(error, "recognize"))
        else:
            del self._opening[stream.number]
            self._opened(stream)

    def _opened(self, stream: Stream) -> None:
        self._taking[stream.number] = stream
        self._results.add_event("opened", stream.number)

    def _feed(self, request: RecognizeManyRequest) -> None:
        numbers, counts, widths = request.streams[:], request.frame_counts[:], request.widths[:]
        features, end = memoryview(request.features), 0
        if not len(numbers) == len(counts) == len(widths):
            raise invalid("frame_counts", "of another length", "as many as streams and widths")
        if (size := 4 * sum(map(int.__mul__, counts, widths))) != len(features):
            raise invalid("features", f"{len(features)} bytes", f"{size}, as the chunks take")
        all_finite, find = is_finite(features), self._taking.get
        for number, count, width in zip(numbers, counts, widths, strict=True):
            chunk = features[end : (end := end + 4 * count * width)]
            if (stream := find(number)) is None:
                self._refuse_unopened(number)
                continue
            try:
                _check_sizes(stream, count, width)
                if not all_finite:
                    check_finite(stream, chunk, stream.frames_given)
            except SeqwireError as error:
                self._end_after_chunks(stream, error)
            else:
                stream.model.feed(stream, chunk)

    # Endings

    def _refuse_unopened(self, number: int) -> None:
        """Any other stream that takes no chunks is ending, which its client may not know yet."""
        if number in self._opening:
            error = invalid("the stream", "not open yet", "`opened` first", "FAILED_PRECONDITION")
            self._conclude(self._streams[number], error)

    def _end_after_chunks(self, stream: Stream, error: SeqwireError | None) -> None:
        del self._taking[stream.number]
        self._endings[stream.number] = error
        if not stream.chunks:
            self._conclude(stream, error)

    def _conclude(self, stream: Stream, error: SeqwireError | None) -> None:
        if error is None:
            self._results.add_words(stream, final=True)
            self._results.add_event("finished", stream.number)
        else:
            self._counts.add_failure(error.code, error.message)
            self._results.add_failure(stream.number, error)
        self._remove(stream)

    def _remove(self, stream: Stream) -> None:
        for table in (self._streams, self._taking, self._endings):
            table.pop(stream.number, None)
        if opening := self._opening.pop(stream.number, None):
            opening.cancel()
        stream.model.close(stream)
        self._places.pop(stream.number)()
        if not (self._streams or self._ended):
            self._on_empty(True)


def _sleep_and_set(news: asyncio.Event) -> asyncio.Task[None]:
    task = asyncio.create_task(asyncio.sleep(HEARTBEAT_SECONDS))
    task.add_done_callback(lambda _: news.set())
    return task


def _check_sizes(stream: Stream, count: int, width: int) -> None:
    check_width(stream, width)
    if not 0 < count <= max_chunk_frames(width):
        raise invalid("frame_counts", count, f"1 to {max_chunk_frames(width):,} for a chunk")
    if len(stream.chunks) == MAX_UNANSWERED_CHUNKS:
        raise OutOfMemoryError(f"a stream may have {MAX_UNANSWERED_CHUNKS} unanswered chunks")
