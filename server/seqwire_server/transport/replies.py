"""Turning answers into a response, once the device has finished them."""

from collections.abc import Callable

from seqwire_server.sessions import Answer, until


async def encode_response(answers: list[Answer], gives_up: Callable[[], bool]) -> bytes | None:
    """A serialised SessionResponse, unless it `gives_up` waiting for the device. The loop and the
    device's other work go on meanwhile."""
    for answer in answers:
        if not answer.ready():
            await until(lambda: answer.ready() or gives_up())  # noqa: B023
            if gives_up():
                return None
    return b"".join([piece for answer in answers for piece in answer.encode()])
