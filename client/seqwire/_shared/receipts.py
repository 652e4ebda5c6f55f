"""How each end of a session keeps its messages until the other has them.

Messages are counted from 1, and a receipt names the last that has arrived. A receipt is due well
before the sender must wait for one, and seldom enough to cost a short call nothing.
"""

from collections import deque

MAX_QUEUED_BYTES = 16 << 20
MAX_QUEUED_MESSAGES = 1024


class Kept:
    """The sender's part."""

    def __init__(self) -> None:
        self._confirmed = 0
        self._sent: deque[bytes] = deque()
        self._again: deque[bytes] = deque()
        self.size_bytes = 0

    def has_room(self) -> bool:
        return self.size_bytes < MAX_QUEUED_BYTES and len(self._sent) < MAX_QUEUED_MESSAGES

    def add(self, message: bytes) -> None:
        """Call it only once `next_again` has no more."""
        self._sent.append(message)
        self.size_bytes += len(message)

    def can_confirm(self, count: int) -> bool:
        return 0 <= count - self._confirmed <= len(self._sent) + len(self._again)

    def confirm(self, count: int) -> list[bytes]:
        """Return the messages that need no longer be kept."""
        spent = [(self._sent or self._again).popleft() for _ in range(self._confirmed, count)]
        self.size_bytes -= sum(map(len, spent))
        self._confirmed += len(spent)
        return spent

    def rewind(self, count: int) -> None:
        """A new stream begins, and the other end has that many messages."""
        self.confirm(count)
        self._sent, self._again = deque(), self._sent + self._again

    def next_again(self) -> bytes | None:
        """The next message that went down with an earlier stream."""
        if not self._again:
            return None
        self._sent.append(self._again.popleft())
        return self._sent[-1]


class Received:
    """The receiver's part."""

    def __init__(self) -> None:
        self.count = 0
        self._reported = 0
        self._unreported_bytes = 0

    def add(self, size_bytes: int) -> None:
        self.count += 1
        self._unreported_bytes += size_bytes

    def is_due(self) -> bool:
        return (
            self._unreported_bytes >= MAX_QUEUED_BYTES // 4
            or self.count - self._reported >= MAX_QUEUED_MESSAGES // 4
        )

    def report(self) -> int:
        self._reported, self._unreported_bytes = self.count, 0
        return self.count
