"""Waiting for the device without holding up the event loop."""

import asyncio
import time
from collections.abc import Callable

# The loop asks the device in passing, since a thread that waited for it would take longer to wake
# the loop than a small read takes. After a while it asks less often.
EAGER_SECONDS = 0.01
POLL_SECONDS = 0.001


async def until(done: Callable[[], bool]) -> None:
    eager_until = time.monotonic() + EAGER_SECONDS
    while not done():
        await asyncio.sleep(0 if time.monotonic() < eager_until else POLL_SECONDS)
