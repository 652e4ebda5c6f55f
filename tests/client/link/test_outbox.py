"""When a caller waits for the sender, and what goes in one request."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from helpers.processes import PATIENCE_SECONDS
from seqwire._link import outbox as module
from seqwire._link.outbox import MAX_SEALED_BYTES, Outbox
from seqwire._shared.framing import opening
from seqwire._shared.wire import UPLOAD_PATH
from seqwire.v1.compute_pb2 import Command, SessionRequest

MIB = 2**20
SYNC = Command(sync={}).SerializeToString()


@pytest.fixture
def thread():
    with ThreadPoolExecutor(1) as running:
        yield running


@pytest.fixture
def outbox(thread, monkeypatch):
    monkeypatch.setattr(module, "LINGER_SECONDS", PATIENCE_SECONDS)
    yield (outbox := Outbox())
    outbox.abandon()


def put(outbox, number, command=SYNC, **options):
    with outbox.lock:
        outbox.put(command, number, **options)


def put_chunk(outbox, number):
    put(outbox, number, opening(UPLOAD_PATH[1:], (b"", b""), MIB), tail=memoryview(bytes(MIB)))


def ids(request):
    return [command.id for command in SessionRequest.FromString(request).commands]


def is_held(future):
    return not wait([future], 0.2).done


def test_a_caller_waits_only_for_an_idle_sender_or_a_full_queue(outbox, thread):
    requests = outbox.requests()
    put_chunk(outbox, 1)
    waiting = thread.submit(outbox.wait_for_room)
    assert is_held(waiting)
    next(requests)
    waiting.result(PATIENCE_SECONDS)
    for number in range(MAX_SEALED_BYTES // MIB):
        thread.submit(outbox.wait_for_room).result(PATIENCE_SECONDS)
        put_chunk(outbox, 2 + number)
    waiting = thread.submit(outbox.wait_for_room)
    assert is_held(waiting)
    assert ids(next(requests)) == [2]
    waiting.result(PATIENCE_SECONDS)


def test_the_calls_behind_a_chunk_go_together_with_their_read(outbox, thread):
    requests = outbox.requests()
    put_chunk(outbox, 1)
    put(outbox, 2)
    assert ids(next(requests)) == [1]
    rest = thread.submit(next, requests)
    assert is_held(rest)
    put(outbox, 3, hurry=True)
    assert ids(rest.result(PATIENCE_SECONDS / 2)) == [2, 3]


def test_a_read_behind_chunks_does_not_linger(outbox, thread):
    requests = outbox.requests()
    put_chunk(outbox, 1)
    put_chunk(outbox, 2)
    put(outbox, 3, hurry=True)
    sent = [thread.submit(next, requests).result(PATIENCE_SECONDS / 2) for _ in range(3)]
    assert list(map(ids, sent)) == [[1], [2], [3]]
