"""When to try again after a connection has broken, for sessions and for live streams."""

import logging
import time

log = logging.getLogger("seqwire")

FIRST_PAUSE_SECONDS = 0.01  # Between attempts. It doubles.
LAST_PAUSE_SECONDS = 1.0


def is_break(status: str) -> bool:
    """Whether a network or a proxy reports a broken connection so. Others are the server's."""
    return status in ("UNAVAILABLE", "UNKNOWN", "INTERNAL", "CANCELLED")


class Retries:
    """Attempts go on for as long as the server's lease keeps what they would resume.

    Args:
        what: names that, in the log.
    """

    def __init__(self, what: str) -> None:
        self.connected = False
        self._what = what
        self._lease_seconds = self._deadline = self._pause = 0.0

    def succeed(self, lease_seconds: float) -> None:
        self.connected, self._lease_seconds = True, lease_seconds

    def fail(self, why: str | None) -> float | None:
        """Return the pause before the next attempt, or None if there is to be none."""
        now, was_connected, self.connected = time.monotonic(), self.connected, False
        if was_connected:
            self._deadline, self._pause = now + self._lease_seconds, 0.0
        if now + self._pause >= self._deadline:
            return None
        if not (was_connected or self._pause):
            message = "%s is cut off, and reconnecting failed: %r. Trying for %.0f s more"
            log.warning(message, self._what, why, self._deadline - now)
        if not was_connected:
            self._pause = min(2 * self._pause or FIRST_PAUSE_SECONDS, LAST_PAUSE_SECONDS)
        return self._pause
