"""Turning answers into a response, once the device has finished them."""

from seqwire_server.sessions import Answer, until


async def encode_response(answers: list[Answer]) -> bytes:
    """A serialised SessionResponse. The loop and the device's other work go on meanwhile."""
    for answer in answers:
        await until(answer.ready)
    return b"".join([piece for answer in answers for piece in answer.encode()])
