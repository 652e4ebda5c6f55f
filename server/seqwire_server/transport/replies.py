"""Turning answers into a response, once the device has finished them."""

import asyncio
import time

from seqwire_server.sessions import Answer

# The loop asks the device in passing, since a thread that waited for it would take longer to wake
# the loop than a small read takes. After a while it asks less often.
EAGER_SECONDS = 0.01
POLL_SECONDS = 0.001


async def encode_response(answers: list[Answer]) -> bytes:
    """A serialised SessionResponse. The loop and the device's other work go on meanwhile."""
    eager_until = time.monotonic() + EAGER_SECONDS
    for answer in answers:
        while not answer.ready():
            await asyncio.sleep(0 if time.monotonic() < eager_until else POLL_SECONDS)
    return b"".join([piece for answer in answers for piece in answer.encode()])
