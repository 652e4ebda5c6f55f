"""What a group of streams has yet to send, and how that is cut into requests."""

import itertools
from collections import Counter

from seqwire._recognize.stream import Stream
from seqwire.v1.recognize_pb2 import OpenStream, RecognizeManyRequest

REQUEST_BYTES = 1 << 20  # A request passes this by one chunk or one opening at most.


class Pending:
    """
    Attributes:
        chunks: each with its stream's number before it. One of no frames stands for `finish`.
        size_bytes: of their features.
    """

    def __init__(self) -> None:
        self.chunks: list[tuple[int, int, int, bytes]] = []
        self.size_bytes = 0
        self._openings: dict[int, OpenStream] = {}
        self._closes: list[int] = []

    def __bool__(self) -> bool:
        return bool(self.chunks or self._openings or self._closes)

    def open(self, stream: Stream) -> None:
        opening = OpenStream(stream=stream.number, model=stream.model, search=stream.search)
        self._openings[stream.number] = opening

    def close(self, stream: Stream) -> None:
        self.forget(stream)
        self._closes.append(stream.number)

    def forget(self, stream: Stream) -> None:
        self._openings.pop(stream.number, None)
        self.chunks = [chunk for chunk in self.chunks if chunk[0] != stream.number]
        self.size_bytes = sum(len(chunk[3]) for chunk in self.chunks)

    def take(self) -> RecognizeManyRequest:
        request, room = RecognizeManyRequest(close=self._closes), REQUEST_BYTES
        self._closes = []
        while self._openings and room > 0:
            request.open.append(opening := self._openings.pop(next(iter(self._openings))))
            room -= opening.ByteSize()
        chunks = self._take_chunks(room)
        request.finish.extend([chunk[0] for chunk in chunks if not chunk[1]])
        if request.finish:
            chunks = [chunk for chunk in chunks if chunk[1]]
        if chunks:
            numbers, counts, widths, features = zip(*chunks, strict=True)
            request.streams.extend(numbers)
            request.frame_counts.extend(counts)
            request.widths.extend(widths)
            request.features = joined = b"".join(features)
            self.size_bytes -= len(joined)
        return request

    def _take_chunks(self, room: int) -> list[tuple[int, int, int, bytes]]:
        """If not all fit, those go first whose streams have the fewest bytes waiting up to them.
        So a stream that sends a whole recording does not hold up a live one."""
        chunks, count = self.chunks, len(self.chunks)
        if self.size_bytes > room:
            waiting: Counter[int] = Counter()

            def turn(chunk: tuple[int, int, int, bytes]) -> int:
                waiting[chunk[0]] += len(chunk[3])
                return waiting[chunk[0]]

            chunks.sort(key=turn)
            starts = itertools.accumulate((len(chunk[3]) for chunk in chunks), initial=0)
            count = sum(start < room for start in starts)
        self.chunks = chunks[count:]
        return chunks[:count]
