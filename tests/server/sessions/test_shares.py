"""Device time goes by weight, on a device that runs behind the host as a GPU does."""

import contextlib
import time

import pytest

import seqwire
from helpers.processes import Server, eventually
from helpers.wire import get_info
from seqwire_server.sessions import Person
from seqwire_server.sessions.transcription.batches import Queue, Window

ONE, TWO = "one-0123456789abcdef", "two-0123456789abcdef"

# A product returns at once, and keeps the device busy for a millisecond for each of its rows.
LAGGING = """
    import os, time
    from seqwire._shared.slices import pause
    from seqwire_server.backends.cpu import CpuBackend, primitives

    busy_until = 0

    def multiply(self, c, *arguments, plain=primitives.CpuPrimitives.multiply):
        global busy_until
        plain(self, c, *arguments)
        busy_until = mark(self) + len(c) / 1000
        if busy_until > time.monotonic() + 1:
            os._exit(3)  # Cancelling could not stop so much.
        pause(len(c) / 1000)

    def mark(self, spent=None):
        return max(time.monotonic(), busy_until)

    def seconds_between(self, start, end):
        assert self.has_reached(end), "that would wait for the device"
        return end - start

    def start_lagging(self, *_):
        primitives.CpuPrimitives.multiply, CpuBackend.seconds_between = multiply, seconds_between

    CpuBackend.mark, CpuBackend.when_full = mark, start_lagging
    CpuBackend.has_reached = lambda self, mark: mark <= time.monotonic()
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    tokens = tmp_path_factory.mktemp("tokens") / "tokens"
    tokens.write_text(f"{ONE} name=one\n{TWO} name=two weight=2\n")
    options = "--listen", "127.0.0.1:0", "--backend", "cpu", "--tokens", tokens
    with Server(*options, prelude=LAGGING) as server:
        yield server.address


def seconds(address):
    used = {each.name: each.device_seconds for each in get_info(address, ONE).activity.people}
    return used.get("one", 0), used.get("two", 0)


@pytest.mark.parametrize(
    "sessions",  # Each with its token, and the milliseconds of its products.
    [[(TWO, 3), *[(ONE, 20)] * 5], [(ONE, 3), *[(TWO, 10)] * 5]],
)
def test_weights_decide_and_sessions_do_not(address, sessions):
    def run_for(more):
        start = sum(seconds(address))
        assert eventually(lambda: time.sleep(0.1) or sum(seconds(address)) > start + more)
        return seconds(address)

    with contextlib.ExitStack() as stack:
        for token, rows in sessions:
            gpu = seqwire.connect(address, token=token)
            stack.callback(gpu._link._connection.close, 0)
            a = gpu.zeros((rows, rows))
            with gpu.record() as program:
                for _ in range(100):
                    a @ a
            for _ in range(300):
                program.run()
            stack.callback(lambda kept: None, (gpu, program))
        before, after = run_for(1), run_for(2)
    assert (after[1] - before[1]) / (after[0] - before[0]) == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("has_name", [False, True])
def test_a_lone_client_queues_little_even_without_estimates(tmp_path, has_name):
    (tokens := tmp_path / "tokens").write_text(f"{ONE} name=one\n")
    options = "--listen", "127.0.0.1:0", "--backend", "cpu", *["--tokens", tokens] * has_name
    with Server(*options, prelude=LAGGING + "\n    pause = lambda seconds: None") as server:
        with seqwire.connect(server.address, token=ONE if has_name else None) as gpu:
            a = gpu.zeros((30, 30))
            assert not any((a @ a).numpy().any() for _ in range(70))
        if has_name:
            assert eventually(lambda: seconds(server.address)[0] >= 2.1)


def test_windows_of_recordings_alternate_by_weight():
    class Scorer:
        per_second, can_pad, padded = 1, True, int

    queue, one, two = Queue(Scorer(), 1, 1), Person("one", None), Person("two", None, 2)
    for person in [one] * 20 + [two] * 8:
        queue.put(Window([0], False, False, None, person=person))
    assert [queue.take()[0][0].person for _ in range(9)].count(two) == 6
