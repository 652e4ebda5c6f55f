"""Messages that are framed by hand, against the protobuf library."""

import itertools

import pytest
from google.protobuf.message import DecodeError
from hypothesis import example, given, settings
from hypothesis import strategies as st

from seqwire._link.outbox import Outbox
from seqwire._shared.framing import BULK_BYTES, detach, opening, varint
from seqwire._shared.wire import MAX_MESSAGE_BYTES, UPLOAD_PATH
from seqwire.v1.compute_pb2 import Command, SessionRequest

DATA = bytes(range(256)) * (BULK_BYTES // 256)
CHUNK = {"id": 300, "upload_chunk": {"handle": 2**64 - 1, "offset_bytes": 5, "data": DATA}}
SYNC = {"sync": {}}


def encoded(*commands):
    return SessionRequest(batch_number=1, commands=commands).SerializeToString()


def parsed(message, tail=None):
    try:
        request = SessionRequest.FromString(message)
    except DecodeError:
        return None
    if tail is not None:
        request.commands[-1].upload_chunk.data = bytes(tail)
    return request


def test_a_closing_chunk_is_detached_without_a_copy():
    message = encoded(SYNC, CHUNK, CHUNK)
    rest, tail = detach(message, UPLOAD_PATH)
    assert (tail, len(rest) < len(message) - len(DATA)) == (DATA, True)
    assert tail.obj is message
    assert parsed(rest, tail) == parsed(message)


@pytest.mark.parametrize(
    "message",
    [
        encoded(CHUNK, SYNC),
        encoded({"upload": {"data": DATA}}),
        encoded(CHUNK)[:-1],
        b"\xff" * 2**17,
    ],
    ids=["not last", "another field", "cut short", "endless varint"],
)
def test_any_other_message_is_left_whole(message):
    assert detach(message, UPLOAD_PATH) == (message, None)


@settings(max_examples=500)
@given(st.integers(0, 45), st.integers(0, 2), st.binary(max_size=3))
@example(6, 1, b"\x9a\x80\x80\x80\x80\x00")  # A tag, spelt longer than protobuf allows.
def test_a_damaged_message_means_what_it_does_to_the_library(position, removed, inserted):
    whole = encoded(SYNC, CHUNK)
    message = whole[:position] + inserted + whole[position + removed :]
    assert parsed(*detach(message, UPLOAD_PATH)) == parsed(message)


@pytest.mark.parametrize("bits", [*range(1, 30), 35, 63])
def test_varints_are_protobufs(bits):
    for value in (2**bits - 1, 2**bits, 2**bits + 0x2A5A5A5A % 2**bits):
        assert varint(value) == Command(id=value).SerializeToString()[1:]


def test_the_outbox_writes_protobuf_in_order():
    outbox, fields = Outbox(), Command(**CHUNK).upload_chunk
    fields.ClearField("data")
    start = opening(UPLOAD_PATH[1:], (b"", fields.SerializeToString()), len(DATA))
    outbox.put(Command(**SYNC).SerializeToString(), 2**40)
    outbox.free(varint(128))
    outbox.put(start, 300, memoryview(DATA))
    outbox.free(varint(1))
    outbox.end()
    first, second = map(parsed, itertools.islice(outbox.requests(), 2))
    commands = [SYNC | {"id": 2**40}, {"free": {"handles": [128]}}, CHUNK]
    assert first == SessionRequest(batch_number=1, commands=commands)
    assert second == SessionRequest(
        batch_number=2, commands=[{"free": {"handles": [1]}}], close=True
    )


def test_a_flood_of_frees_fits_the_messages():
    outbox, handles = Outbox(), range(2**60, 2**60 + 500_000)
    for handle in handles:
        outbox.free(varint(handle))
    outbox.end()
    source = outbox.requests()
    requests = [next(source)]
    while not parsed(requests[-1]).close:
        requests.append(next(source))
    assert max(map(len, requests)) < MAX_MESSAGE_BYTES < sum(map(len, requests))
    commands = [command for request in requests for command in parsed(request).commands]
    assert [handle for command in commands for handle in command.free.handles] == list(handles)
