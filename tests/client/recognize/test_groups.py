"""Many streams on one RecognizeMany call: the protocol, and how the client shares its calls."""

import asyncio
import contextlib
import math
import queue
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.processes import PATIENCE_SECONDS, Server, eventually
from helpers.proxy import Proxy
from helpers.served import FEATURES, Model, cut, utterance
from helpers.wire import channel_to, open_streams
from seqwire import aio
from seqwire._recognize import group
from seqwire._recognize.stream import Stream
from seqwire.v1.recognize_pb2 import RecognizeManyRequest, RecognizeManyResponse, RecognizeRequest


@pytest.fixture(scope="module")
def model():
    return Model("exact")


@pytest.fixture(scope="module")
def options(server, backend, model, tmp_path_factory):
    with seqwire.connect(server.address) as gpu:
        model.save(gpu, path := tmp_path_factory.mktemp("models") / "m")
    return "--listen", "127.0.0.1:0", "--backend", backend, "--model", f"m={path}", "--lease", 3600


@pytest.fixture(scope="module")
def serving(options):
    prelude = "import seqwire_server.transport.recognize_many as m; m.MAX_KEPT_BYTES = 1 << 19"
    with Server(*options, prelude=prelude) as running:
        yield running


@pytest.fixture
def channel(serving):
    with channel_to(serving.address) as opened:
        yield opened
    assert eventually(lambda: open_streams(serving) == 0)


class RawGroup:
    """A client from the .proto file alone. It gathers what the responses say."""

    def __init__(self, channel, *numbers):
        self._channel, self.requests, self.responses = channel, 0, 0
        self.transcripts, self.failures, self.ended = {}, {}, set()
        self.connect(self.numbered(open=[{"stream": n, "model": "m"} for n in numbers]))

    def connect(self, first):
        self._queue = queue.SimpleQueue()
        coding = RecognizeManyRequest.SerializeToString, RecognizeManyResponse.FromString
        method = self._channel.stream_stream(group.GroupExchange.method, *coding)
        self.call = method(iter(self._queue.get, None), timeout=PATIENCE_SECONDS)
        self.put(first)
        self.secret = next(self.call).secret

    def numbered(self, chunks=(), **fields):
        self.requests += 1
        columns = {
            "number": self.requests,
            "responses_received": self.responses,
            "streams": [number for number, _ in chunks],
            "frame_counts": [len(frames) for _, frames in chunks],
            "widths": [frames.shape[1] for _, frames in chunks],
            "features": b"".join(frames.tobytes() for _, frames in chunks),
        }
        return RecognizeManyRequest(**columns | fields)

    def put(self, request):
        self._queue.put(request)

    def send(self, *arguments, **fields):
        self.put(self.numbered(*arguments, **fields))

    def read_until_ended(self, *numbers):
        while not self.ended >= set(numbers):
            self.responses += 1
            got, end = next(self.call), 0
            for n, seen, score, count in zip(
                got.streams, got.frames_seen, got.scores, got.label_counts, strict=True
            ):
                old = self.transcripts.get(n, seqwire.Transcript([], [], 0, 0, False))
                new = slice(end, end := end + count)
                lists = old.labels + got.labels[new], old.frames + got.frames[new]
                self.transcripts[n] = seqwire.Transcript(*lists, score, seen, False)
            self.failures |= {each.stream: (each.code, each.message) for each in got.failures}
            self.ended |= {*got.finished, *got.closed, *self.failures}

    def end(self):
        self.put(RecognizeManyRequest(end=True))
        list(self.call)


def status(call):
    with pytest.raises(grpc.RpcError):
        list(call)
    return call.code().name


def test_one_request_carries_the_chunks_of_many_streams(channel, model, rng):
    utterances = {n: utterance(rng, 20 * n) for n in range(1, 9)}
    raw = RawGroup(channel, *utterances)
    halves = [(n, np.array_split(x, 2)[half]) for half in (0, 1) for n, x in utterances.items()]
    raw.send(halves, finish=utterances)
    raw.read_until_ended(*utterances)
    raw.end()
    for number, frames in utterances.items():
        model.check(raw.transcripts[number], frames)


@pytest.mark.parametrize(
    ("chunks", "code", "message"),
    [
        ([np.full((2, FEATURES), np.nan, "f4")], "INVALID_ARGUMENT", "features[9][0] is nan"),
        ([np.ones((2, 3), "f4")], "INVALID_ARGUMENT", "width is 3"),
        ([np.ones((0, FEATURES), "f4")], "INVALID_ARGUMENT", "frame_counts is 0"),
        ([np.ones((52_429, FEATURES), "f4")], "INVALID_ARGUMENT", "1 to 52,428"),
        ([np.ones((1, FEATURES), "f4")] * 16, "RESOURCE_EXHAUSTED", "16 unanswered"),
    ],
)
def test_a_bad_chunk_ends_its_stream_alone_after_the_good_ones(
    channel, model, rng, chunks, code, message
):
    frames, raw = utterance(rng, 50), RawGroup(channel, 1, 2)
    bad = [(1, chunk) for chunk in chunks]
    raw.send([(1, frames[:9]), (2, frames[:9]), *bad, (1, frames), (2, frames[9:])], finish=[1, 2])
    raw.read_until_ended(1, 2)
    raw.end()
    assert list(raw.failures) == [1]
    assert raw.failures[1][0] == grpc.StatusCode[code].value[0]
    assert message in raw.failures[1][1]
    assert raw.transcripts[1].frames_seen == 9 + len(chunks) - 1
    model.check(raw.transcripts[2], frames)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"number": 3}, "number is 3; expected 2"),
        ({"number": 0}, "number is 0; expected 2"),
        ({"responses_received": 9}, "responses_received is 9"),
        ({"open": [{"stream": 1, "model": "m"}]}, "no open stream has"),
        ({"close": range(8193)}, "at most 8,192"),
        ({"streams": [1]}, "as many as streams"),
        ({"streams": [1], "frame_counts": [2**32 - 1], "widths": [2**32 - 1]}, "0 bytes"),
    ],
)
def test_a_bad_request_ends_the_group(channel, serving, fields, message):
    raw = RawGroup(channel, 1)
    raw.send(**fields)
    assert status(raw.call) == "INVALID_ARGUMENT"
    assert message in raw.call.details()
    assert open_streams(serving) == 0


def test_resuming_repeats_what_was_missed_and_takes_no_request_twice(channel, model, rng):
    frames, raw = utterance(rng, 60), RawGroup(channel, 1, 2)
    raw.put(request := raw.numbered([(1, frames[:30]), (2, frames)], finish=[2]))
    raw.read_until_ended(2)
    old, raw.responses, raw.transcripts = raw.call, 0, {}
    raw.connect(RecognizeManyRequest(resume={"secret": raw.secret, "attempt": 1}))
    assert status(old) == "ABORTED"
    raw.put(request)
    raw.send([(1, frames[30:])], finish=[1])
    raw.read_until_ended(1)
    raw.end()
    for number in (1, 2):
        model.check(raw.transcripts[number], frames)


def test_a_secret_serves_only_the_method_that_gave_it(channel):
    raw = RawGroup(channel, 1)
    single = channel.stream_stream(group.SingleExchange.method)
    resume = RecognizeRequest(resume={"secret": raw.secret})
    assert single(iter([resume.SerializeToString()])).code() == grpc.StatusCode.INVALID_ARGUMENT
    raw.end()


def test_a_client_that_confirms_nothing_is_refused_in_the_end(channel):
    raw = RawGroup(channel)
    unknown = [{"stream": n, "model": "x" * 50} for n in range(3000)]
    for _ in range(16):
        raw.send(open=unknown)
    with pytest.raises(grpc.RpcError, match="not confirmed"):
        list(raw.call)


def test_a_crowd_goes_through_cuts_on_a_few_calls(serving, model):
    count = group.MAX_GROUP_STREAMS + 20

    async def caller(stream, number):
        frames = utterance(rng := np.random.default_rng(number), 40)
        for index, chunk in enumerate(cut(rng, frames, 10)):
            await stream.send(chunk)
            await asyncio.sleep(0.01)
            if number == 0 and index % 2:
                proxy.cut()
        return await stream.finish(), frames

    async def main():
        async with aio.connect(proxy.address) as gpu:
            opened = await asyncio.gather(*(gpu.recognize("m") for _ in range(count)))
            assert len({stream._exchange for stream in opened}) == 2
            return await asyncio.gather(*map(caller, opened, range(count)))

    with Proxy(serving.address) as proxy:
        for transcript, frames in asyncio.run(main()):
            model.check(transcript, frames)


def test_threads_share_a_call_and_one_failure_is_its_own(serving, model):
    def caller(stream, number):
        frames = utterance(rng := np.random.default_rng(number), 120)
        if number % 4 == 0:
            frames[60] = np.inf
        with stream, contextlib.suppress(seqwire.InvalidArgumentError):
            for chunk in cut(rng, frames, 6):
                stream.send(chunk)
            model.check(stream.finish(), frames)
        return stream.partial.final

    with seqwire.connect(serving.address) as gpu, ThreadPoolExecutor(12) as pool:
        opened = [gpu.recognize("m") for _ in range(12)]
        assert len({stream._exchange for stream in opened}) == 1
        assert list(pool.map(caller, opened, range(12))) == [n % 4 > 0 for n in range(12)]


def test_a_closed_or_dropped_stream_frees_its_place_while_its_call_goes_on(serving, model, rng):
    frames = utterance(rng, 30)
    with seqwire.connect(serving.address) as gpu, gpu.recognize("m") as lasting:
        with gpu.recognize("m") as closed:
            closed.send(utterance(rng, 500_000))
        gpu.recognize("m").send(frames)
        assert eventually(lambda: open_streams(serving) == 1)
        with refused("frames.shape"):  # No message could hold one frame.
            lasting.send(np.zeros((1, 2**20), np.float32))
        with refused("model"):
            gpu.recognize("x" * 2**22)
        lasting.send(frames)
        model.check(lasting.finish(), frames)


def test_a_server_that_drains_sends_every_final_result(options, model, rng):
    frames = utterance(rng, 30)

    async def main():
        async with aio.connect(draining.address) as gpu:
            opened = await asyncio.gather(*(gpu.recognize("m") for _ in range(50)))
            await asyncio.to_thread(gpu._link.close)  # Only its streams hold the server now.
            draining.process.send_signal(signal.SIGTERM)
            await asyncio.gather(*(stream.send(frames) for stream in opened))
            return await asyncio.gather(*(stream.finish() for stream in opened))

    with Server(*options, "--grace", 60) as draining:
        for transcript in asyncio.run(main()):
            model.check(transcript, frames)
        assert draining.process.wait(PATIENCE_SECONDS) == 0


@pytest.mark.parametrize(
    ("code", "tries_again"), [("INTERNAL", True), ("UNKNOWN", True), ("UNAUTHENTICATED", False)]
)
def test_a_call_that_breaks_before_any_answer_has_found_no_server(code, tries_again):
    """A proxy's refusal can reach gRPC as a reset of the stream."""
    exchange = group.GroupExchange("", lambda: None)
    exchange.add(stream := Stream("m", None, lambda: None))
    assert exchange.end_call(code, "Stream removed") is None
    assert stream.found_no_server == tries_again


def exchange_with(count):
    """One whose streams are open, with no server."""
    exchange = group.GroupExchange("", lambda: None)
    opened = [Stream("m", None, lambda: None) for _ in range(count)]
    for stream in opened:
        exchange.add(stream)
    exchange.next_request()
    answer(exchange, requests_received=1, opened=range(1, count + 1))
    return exchange, opened


def answer(exchange, **fields):
    exchange.receive(RecognizeManyResponse(**fields).SerializeToString())


def next_streams(exchange):
    return RecognizeManyRequest.FromString(exchange.next_request()).streams[:]


def test_chunks_gather_while_a_request_is_unanswered(monkeypatch):
    monkeypatch.setattr(group, "GATHER_SECONDS", 3600)
    exchange, opened = exchange_with(4)
    exchange.send(opened[0], (1, 1, bytes(4)))
    assert next_streams(exchange) == [1]
    assert exchange.next_request() == math.inf
    for stream in opened[1:]:
        exchange.send(stream, (1, 1, bytes(4)))
    assert 3000 < exchange.next_request() <= 3600
    answer(exchange, requests_received=2)
    assert next_streams(exchange) == [2, 3, 4]

    exchange.send(opened[0], (1, 1, bytes(4)))
    monkeypatch.setattr(group, "GATHER_SECONDS", 0)
    assert next_streams(exchange) == [1]


def test_a_live_chunk_goes_ahead_of_a_whole_recording(monkeypatch):
    monkeypatch.setattr(group, "GATHER_SECONDS", 0)
    exchange, (bulk, live) = exchange_with(2)
    for chunk in bulk.chunks(np.zeros((3 << 10, 256), np.float32)):
        exchange.send(bulk, chunk)
    exchange.finish(bulk)
    exchange.send(live, (1, 1, bytes(4)))
    requests = [RecognizeManyRequest.FromString(exchange.next_request()) for _ in range(3)]
    assert [each.streams[:] for each in requests] == [[2, 1], [1], [1]]
    assert [each.finish[:] for each in requests] == [[], [], [1]]


def test_after_a_refusal_the_next_stream_takes_a_new_call():
    exchange, _ = exchange_with(2)
    exchange.add(Stream("m", None, lambda: None))
    answer(exchange, failures=[{"stream": 3, "code": grpc.StatusCode.UNAVAILABLE.value[0]}])
    assert not exchange.has_room()
    answer(exchange, finished=[1])
    assert exchange.has_room()
