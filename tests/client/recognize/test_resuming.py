"""A live stream outlives its connection for a lease, and its last chunks cost no more."""

import asyncio
import copy
import dataclasses
import json
import pickle
import queue
import tracemalloc

import grpc
import numpy as np
import pytest

import seqwire
from helpers.processes import PATIENCE_SECONDS, Server, eventually
from helpers.proxy import Proxy
from helpers.served import FEATURES, Model, cut, utterance
from helpers.wire import channel_to, get_info, open_streams
from seqwire import aio
from seqwire._recognize.exchange import SingleExchange
from seqwire._recognize.stream import Stream
from seqwire.v1.recognize_pb2 import RecognizeRequest, RecognizeResponse


@pytest.fixture(scope="module")
def model():
    return Model("exact")


@pytest.fixture(scope="module")
def options(server, backend, model, tmp_path_factory):
    with seqwire.connect(server.address) as gpu:
        model.save(gpu, path := tmp_path_factory.mktemp("models") / "exact")
    return "--listen", "127.0.0.1:0", "--backend", backend, "--model", f"exact={path}"


@pytest.fixture(scope="module")
def serving(options):
    with Server(*options, "--lease", 3600) as running:
        yield running


@pytest.fixture
def proxy(serving):
    with Proxy(serving.address) as running:
        yield running
    assert eventually(lambda: open_streams(serving) == 0)


def set_a_fuse(proxy, rng, number):
    if number % 5 == 0:
        gate, most = (proxy.to_server, 9000) if number % 10 else (proxy.to_client, 900)
        proxy.cut_after(gate, int(rng.integers(1, most)))


def test_a_stream_through_cuts_gives_the_offline_result(proxy, model, rng):
    frames = utterance(rng, 8000)
    with seqwire.connect(proxy.address) as gpu, gpu.recognize("exact") as stream:
        for number, chunk in enumerate(cut(rng, frames, 150)):
            set_a_fuse(proxy, rng, number)
            stream.send(chunk)
        model.check(stream.finish(), frames)
        proxy.mend()
    assert proxy.cuts > 3


def test_so_does_one_in_asyncio(proxy, model, rng):
    frames = utterance(rng, 8000)

    async def main():
        async with aio.connect(proxy.address) as gpu, gpu.recognize("exact") as stream:
            for number, chunk in enumerate(cut(rng, frames, 150)):
                set_a_fuse(proxy, rng, number)
                await stream.send(chunk)
            model.check(await stream.finish(), frames)
            proxy.mend()

    asyncio.run(main())
    assert proxy.cuts > 3


def test_a_cut_within_a_long_chunk_or_its_final_result_loses_nothing(proxy, serving, model, rng):
    frames = utterance(rng, 30_000)
    with seqwire.connect(proxy.address) as gpu, gpu.recognize("exact") as stream:
        before = get_info(serving.address).activity.received_bytes
        stream.send(frames)
        assert eventually(
            lambda: get_info(serving.address).activity.received_bytes > before + frames.nbytes
        )
        proxy.cut()
        next(iter(stream))
        proxy.cut_after(proxy.to_client, 20)
        model.check(stream.finish(), frames)
        assert proxy.cuts == 1


def test_a_stream_expires_with_its_lease(options, rng):
    with Server(*options, "--lease", 0.5) as brief, Proxy(brief.address) as proxy:
        stream = seqwire.connect(proxy.address).recognize("exact")
        stream.send(utterance(rng, 30))
        before = next(iter(stream))
        proxy.refuse()
        with pytest.raises(seqwire.SessionLostError):
            stream.finish()
        assert stream.partial == before
        assert eventually(lambda: open_streams(brief) == 0)


def test_an_abandoned_stream_gives_up_its_place_ahead_of_its_chunks(options, rng):
    frames = utterance(rng, 20_000)

    async def main():
        async with aio.connect(full.address) as gpu:
            for _ in range(3):
                async with gpu.recognize("exact") as stream:
                    for _ in range(8):
                        await stream.send(frames)

    with Server(*options, "--max-streams", 1, "--lease", 3600) as full:
        with seqwire.connect(full.address) as gpu:
            for _ in range(3):
                with gpu.recognize("exact") as stream:
                    for _ in range(8):
                        stream.send(frames)
        asyncio.run(main())
        with seqwire.connect(full.address) as gpu:
            unclosed = gpu.recognize("exact")
            for _ in range(8):
                unclosed.send(frames)
        assert eventually(lambda: open_streams(full) == 0)


def test_a_failure_that_a_cut_hides_is_still_raised(proxy, serving):
    with seqwire.connect(proxy.address) as gpu, gpu.recognize("exact") as stream:
        proxy.to_client.clear()
        stream.send(np.full((3, FEATURES), np.nan))
        assert eventually(lambda: open_streams(serving) == 0)
        proxy.cut()
        proxy.to_client.set()
        with pytest.raises(seqwire.InvalidArgumentError, match="finite"):
            stream.finish()


def test_a_stream_says_that_the_server_was_stopped(options):
    with Server(*options, "--grace", 0) as stopping:
        stream = seqwire.connect(stopping.address).recognize("exact")
        stopping.process.terminate()
        with pytest.raises(seqwire.SessionLostError, match="the server was stopped"):
            list(stream)


class RawCall:
    def __init__(self, channel, **first):
        self._requests = queue.SimpleQueue()
        method = channel.stream_stream(
            SingleExchange.method, RecognizeRequest.SerializeToString, RecognizeResponse.FromString
        )
        self.call = method(iter(self._requests.get, None), timeout=PATIENCE_SECONDS)
        self.send(**first)

    def send(self, **fields):
        self._requests.put(RecognizeRequest(**fields))

    def ask(self, **fields):
        self.send(**fields)
        return next(self.call)


def test_resuming_shuts_out_the_old_call_and_repeats_what_was_missed(serving, rng):
    chunk = {"width": FEATURES, "features": utterance(rng, 40).tobytes()}
    with channel_to(serving.address) as channel:
        old = RawCall(channel, model="exact", resumable=True)
        secret = next(old.call).secret
        missed = old.ask(**chunk)
        new = RawCall(channel, resume={"secret": secret, "attempt": 2, "responses_received": 1})
        assert next(new.call) == RecognizeResponse(secret=secret, lease_seconds=3600)
        for refused in (
            old,
            RawCall(channel, resume={"secret": secret, "attempt": 1}),
            RawCall(channel, resume={"secret": bytes(32), "attempt": 3}),
        ):
            assert refused.call.code() == grpc.StatusCode.ABORTED
        assert new.ask(**chunk) == missed
        last = new.ask(**chunk, finish=True)
        assert (last.frames_seen, last.final, open_streams(serving)) == (80, True, 0)
        new.send(close=True)
        assert list(new.call) == []


def test_a_count_of_responses_that_cannot_be_is_refused(serving):
    with channel_to(serving.address) as channel:
        old = RawCall(channel, model="exact", resumable=True)
        new = RawCall(channel, resume={"secret": next(old.call).secret, "responses_received": 2})
        assert new.call.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert open_streams(serving) == 0


def long_stream():
    """And what gives it one more label."""
    stream, exchange = Stream("any", None, lambda: None), SingleExchange("", lambda: None)
    exchange.add(stream)

    def receive(labels, frames):
        exchange.receive(RecognizeResponse(labels=labels, frames=frames).SerializeToString())

    receive([1] * 100_000, [2] * 100_000)
    return stream, lambda number: receive([number], [number])


def test_a_partial_result_after_each_chunk_copies_only_what_is_new():
    (stream, add), copied = long_stream(), []
    tracemalloc.start()
    for number in range(50):
        add(number)
        tracemalloc.reset_peak()
        before, _ = tracemalloc.get_traced_memory()
        so_far = stream.transcript().labels
        copied.append(tracemalloc.get_traced_memory()[1] - before > 100_000)
        assert (len(so_far), so_far[-1]) == (100_001 + number, number)
    tracemalloc.stop()
    assert sum(copied) <= 4  # Two copies, and room for each to grow.


def test_partial_results_are_lists_of_their_own():
    (stream, add), kept = long_stream(), []
    for number in range(20):
        add(number)
        partial = stream.transcript()
        assert partial.labels == [1] * 100_000 + list(range(number + 1))
        if number % 3:
            partial.labels[0] = 7
        else:
            kept.append(partial.labels)
    assert [len(labels) for labels in kept] == list(range(100_001, 100_021, 3))
    assert json.loads(json.dumps(dataclasses.asdict(partial)))["frames"] == partial.frames
    assert type(pickle.loads(pickle.dumps(kept[0]))) is type(copy.deepcopy(kept[0])) is list
    assert np.array(kept[0]).shape == (100_001,)
