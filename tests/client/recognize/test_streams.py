"""Streams through a served model: results, batching, and callers who misbehave."""

import asyncio
import contextlib
import dataclasses
import gc
import queue
import signal
import socket
import threading
import urllib.request

import grpc
import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.pages import block
from helpers.processes import PATIENCE_SECONDS, Server, eventually, run_python
from helpers.served import CLASSES, FEATURES, MODELS, Model, cut, utterance
from helpers.wire import SERVICE, channel_to
from seqwire import aio
from seqwire._recognize.stream import Stream
from seqwire.v1.recognize_pb2 import RecognizeRequest, RecognizeResponse

MAX_STREAMS = 80


@pytest.fixture(scope="module")
def models():
    return {name: Model(name) for name in MODELS}


@pytest.fixture(scope="module")
def options(server, backend, models, tmp_path_factory):
    folder, given = (
        tmp_path_factory.mktemp("models"),
        ["--listen", "127.0.0.1:0", "--backend", backend],
    )
    with seqwire.connect(server.address) as gpu:
        for name, model in models.items():
            model.save(gpu, folder / name)
            given += ["--model", f"{name}={folder / name}"]
    return given


@pytest.fixture(scope="module")
def serving(options):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        metrics = "{}:{}".format(*spare.getsockname())
    with Server(*options, "--max-streams", MAX_STREAMS, "--metrics", metrics) as running:
        running.metrics = metrics
        yield running


@pytest.fixture
def gpu(serving):
    with seqwire.connect(serving.address) as session:
        yield session
    assert eventually(lambda: metric(serving, "streams") == 0)


def metric(serving, name):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{serving.metrics}/metrics") as page:
        lines = page.read().decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"seqwire_{name} "))


def transcribe(gpu, name, chunks):
    with gpu.recognize(name) as stream:
        for chunk in chunks:
            stream.send(chunk)
        return stream.finish()


@contextlib.contextmanager
def raw_stream(address, *requests):
    """It sends those and stays open. Its responses are read only if the test does so."""
    waiting = queue.SimpleQueue()
    for request in requests:
        waiting.put(request and RecognizeRequest(**request).SerializeToString())
    with channel_to(address) as channel:
        method = channel.stream_stream(f"/{SERVICE}/Recognize", None, RecognizeResponse.FromString)
        yield method(iter(waiting.get, None), timeout=PATIENCE_SECONDS)
    waiting.put(None)


def chunk(frames):
    return {"width": frames.shape[1], "features": frames.tobytes()}


def test_the_server_lists_its_models(gpu):
    info = gpu.info()
    assert info.models == {
        name: seqwire.ModelInfo(FEATURES, CLASSES, MODELS[name][3]) for name in MODELS
    }
    assert info.limits.max_streams == MAX_STREAMS


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("longest", [1, 7, 100, 1000])
def test_any_chunking_gives_the_offline_result(gpu, models, rng, name, longest):
    frames = utterance(rng, 300)
    final = transcribe(gpu, name, cut(rng, frames, longest))
    assert final.final
    models[name].check(final, frames)


def test_the_result_is_that_of_ctc_decode(gpu, models, rng):
    frames, model = utterance(rng, 200), models["exact"]
    rnn = seqwire.Rnn(gpu, "lstm", FEATURES, 16, proj_size=7, dtype="float64")
    head = seqwire.Linear(gpu, 7, CLASSES, dtype="float64")
    rnn.load_state_dict(model.rnn.state_dict())
    head.load_state_dict(model.head.state_dict())
    [[best]] = seqwire.Ctc(gpu).decode(head.forward(rnn.forward(frames[:, None]).y).y)
    final = transcribe(gpu, "exact", cut(rng, frames, 9))
    assert (final.labels, final.frames) == (best.labels, best.frames)
    assert final.score == pytest.approx(best.score, 1e-9)


def test_the_manuals_stream(serving):
    program = block("docs/serving.md", "python").replace("toy", "lstm")
    done = run_python("-c", program, env={"SEQWIRE_ADDRESS": serving.address})
    assert done.stdout == "80\n", done.stderr


def test_an_empty_utterance_and_one_beyond_a_message(gpu, models, rng):
    models["gru"].check(transcribe(gpu, "gru", [[], np.zeros((0, FEATURES))]), [])
    frames = utterance(rng, 300)
    doubles = np.asfortranarray(frames, ">f8")
    models["gru"].check(transcribe(gpu, "gru", [doubles[:100], frames[100:].tolist()]), frames)
    long = utterance(rng, 250_000)
    pieces = [features for *_, features in Stream("gru", None, None).chunks(long)]
    assert max(map(len, pieces)) <= 2**20
    assert b"".join(pieces) == long.tobytes()


def test_partial_results_come_before_the_end(gpu, models, rng):
    frames = utterance(rng, 120)
    with gpu.recognize("lstm") as stream:
        partials = iter(stream)
        assert stream.partial == seqwire.Transcript([], [], 0, 0, False)
        for end in range(30, 121, 30):
            stream.send(frames[end - 30 : end])
            models["lstm"].check(partial := next(partials), frames[:end])
            assert stream.partial == partial
            assert not partial.final
        assert stream.finish() == next(partials) == dataclasses.replace(partial, final=True)
        assert list(partials) == []
        with refused("stream", "FAILED_PRECONDITION"):
            stream.send(frames)


def test_many_callers_share_batches_and_slots(serving, models, backend):
    """Twice as many as there are slots for, so each slot's second stream must start afresh."""

    async def caller(gpu, room, number):
        rng, name = np.random.default_rng(number), ["lstm", "lstm", "gru", "exact"][number % 4]
        frames = utterance(rng, rng.integers(1, 150))
        async with room, gpu.recognize(name) as stream:
            partials = asyncio.create_task(listen(stream))
            for piece in (pieces := cut(rng, frames, 30)):
                await stream.send(piece)
            final, seen = await stream.finish(), await partials
        models[name].check(final, frames)
        assert seen[-1] == final
        assert all(each.labels == final.labels[: len(each.labels)] for each in seen)
        return sum(len(piece) > 0 for piece in pieces), len(frames)

    async def listen(stream):
        return [partial async for partial in stream]

    async def main():
        async with aio.connect(serving.address) as gpu:
            room = asyncio.Semaphore(MAX_STREAMS)
            return await asyncio.gather(*(caller(gpu, room, n) for n in range(2 * MAX_STREAMS)))

    before = [metric(serving, f"{name}_total") for name in ("batches", "frames", "graph_batches")]
    chunks, frames = np.sum(asyncio.run(main()), axis=0)
    assert 0 < metric(serving, "batches_total") - before[0] < chunks
    assert metric(serving, "frames_total") - before[1] == frames
    assert (metric(serving, "graph_batches_total") > before[2]) == (backend == "cuda")


def test_callers_who_misbehave_affect_no_one_else(gpu, serving, models, rng):
    frames, results, done = utterance(rng, 150), [], threading.Event()
    pieces = cut(rng, frames, 10)

    def bystander():
        while not done.is_set():
            results.append(transcribe(gpu, "lstm", pieces))

    opening = {"model": "lstm"}
    thread = threading.Thread(target=bystander)
    silent = raw_stream(serving.address, opening, chunk(frames))
    deaf = raw_stream(serving.address, opening, *[chunk(frames[:20])] * 50)
    with silent, deaf:
        thread.start()
        try:
            for bad, message in [
                (
                    np.where(np.arange(FEATURES) == 2, np.nan, frames[:3]),
                    r"features\[9\]\[2\] is nan",
                ),
                (np.full((3, FEATURES), np.inf), "finite"),
                (frames[:5, :4], f"width is 4; expected {FEATURES}"),
            ]:
                with pytest.raises(seqwire.InvalidArgumentError, match=message):
                    transcribe(gpu, "lstm", [frames[:9], bad, frames])
            with contextlib.suppress(seqwire.InvalidArgumentError):  # If its scores overflow.
                transcribe(gpu, "lstm", [np.full((40, FEATURES), 3e38) * [1, -1, 1, -1, 1]])
            for _ in range(10):
                with gpu.recognize("lstm") as vanishing:
                    vanishing.send(utterance(rng, 2000))
            assert eventually(lambda: len(results) > 2)
        finally:
            done.set()
            thread.join()
    for result in results:
        models["lstm"].check(result, frames)


@pytest.mark.parametrize(
    ("requests", "code", "message"),
    [
        ([{}], "NOT_FOUND", "lstm, gru, exact"),
        ([{"model": "lstm"}] * 2, "INVALID_ARGUMENT", "first request"),
        ([{"model": "lstm", "features": bytes(20)}], "INVALID_ARGUMENT", "width is 0"),
        (
            [{"model": "lstm", "width": 5, "features": bytes(21)}],
            "INVALID_ARGUMENT",
            "whole frames",
        ),
    ],
)
def test_a_bad_request_is_the_calls_status(serving, requests, code, message):
    requests = [request or {"width": 0} for request in requests]
    with raw_stream(serving.address, *requests) as call, pytest.raises(grpc.RpcError) as caught:
        list(call)
    assert caught.value.code().name == code
    assert message in caught.value.details()


def test_each_request_has_one_response(serving, rng):
    frames = utterance(rng, 90)
    requests = {"model": "lstm"} | chunk(frames[:10]), chunk(frames[10:]), None
    with raw_stream(serving.address, *requests) as call:
        first, second, final = call
    assert [(each.frames_seen, each.final) for each in (first, second, final)] == [
        (10, False),
        (90, False),
        (90, True),
    ]
    assert max(first.frames) < 10 <= min(second.frames)
    assert (final.labels, final.score) == ([], second.score)


def test_mistakes_raise_at_the_call(gpu, serving):
    with pytest.raises(seqwire.InvalidArgumentError, match="'digits'") as caught:
        gpu.recognize("digits")
    assert caught.value.code == "NOT_FOUND"
    with gpu.recognize("lstm") as stream, refused("frames.shape"):
        stream.send(np.zeros(FEATURES))

    async def main():
        async with aio.connect(serving.address) as ours:
            with pytest.raises(seqwire.InvalidArgumentError, match="'digits'"):
                await ours.recognize("digits")
            with pytest.raises(seqwire.InvalidArgumentError, match="width"):
                await too_narrow(await ours.recognize("lstm"))

    async def too_narrow(stream):
        await stream.send(np.zeros((1, 4)))
        await stream.finish()

    asyncio.run(main())


def test_past_the_limit_a_caller_is_refused_and_the_rest_go_on(gpu, serving, models, rng):
    frames = utterance(rng, 20)
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(gpu.recognize("gru")) for _ in range(MAX_STREAMS)]
        with pytest.raises(seqwire.UnavailableError, match=f"all {MAX_STREAMS} streams") as caught:
            gpu.recognize("lstm")
        assert caught.value.code == "RESOURCE_EXHAUSTED"
        streams[0].send(frames)
        models["gru"].check(streams[0].finish(), frames)
        models["lstm"].check(transcribe(gpu, "lstm", [frames]), frames)


def test_a_crowd_that_arrives_while_the_server_is_busy_is_answered(serving):
    """Left to itself, gRPC drops calls at random once a thousand wait to be accepted."""
    with channel_to(serving.address) as channel:
        ask = channel.unary_unary(f"/{SERVICE}/GetInfo")
        ask(b"")
        serving.process.send_signal(signal.SIGSTOP)
        try:
            calls = [ask.future(b"", timeout=PATIENCE_SECONDS) for _ in range(2500)]
        finally:
            serving.process.send_signal(signal.SIGCONT)
        assert {call.code() for call in calls} == {grpc.StatusCode.OK}


def test_a_dropped_stream_and_a_closed_session_free_their_slots(gpu, serving):
    gpu.recognize("lstm")
    assert eventually(lambda: metric(serving, "streams") == 0)
    with seqwire.connect(serving.address) as other:
        stream = other.recognize("lstm")
    assert metric(serving, "streams") == 0
    with pytest.raises(seqwire.SessionLostError, match="session has ended"):
        stream.finish()


def test_a_stream_that_was_ended_says_why(gpu, serving):
    with gpu.recognize("lstm") as stream:
        pass
    with pytest.raises(seqwire.SessionLostError, match="closed"):
        stream.send(np.ones((1, FEATURES)))

    async def main():
        async with aio.connect(serving.address) as ours:
            await ours.recognize("lstm")
            gc.collect()
            assert await asyncio.to_thread(eventually, lambda: metric(serving, "streams") == 0)
            stream = await ours.recognize("lstm")
            sending = asyncio.create_task(stream.send(np.ones((200_000, FEATURES))))
            await asyncio.sleep(0)
            sending.cancel()
            with pytest.raises(seqwire.SessionLostError, match="a send was cancelled"):
                await stream.finish()
            late = ours.recognize("lstm")
        with pytest.raises(seqwire.SessionLostError):
            await late

    asyncio.run(main())


def test_a_call_that_says_nothing_takes_no_place(serving):
    with raw_stream(serving.address), raw_stream(serving.address, {"model": "lstm"}) as call:
        next(call)
        assert metric(serving, "streams") == 1


def test_streams_hear_why_the_server_stops(options):
    with (
        Server(*options[:6], "--grace", 0) as stopping,
        raw_stream(stopping.address, {"model": "lstm"}) as call,
    ):
        next(call)
        stopping.process.send_signal(signal.SIGTERM)
        assert (call.code(), call.details()) == (grpc.StatusCode.ABORTED, "the server was stopped")


def test_tokens_and_draining_apply(options, models, rng, tmp_path):
    (tmp_path / "tokens").write_text(token := "a-token-of-some-length")
    frames = utterance(rng, 50)
    more = "--tokens", tmp_path / "tokens", "--grace", 60, "--max-batch", 1
    with Server(*options[:6], *more) as guarded:
        with raw_stream(guarded.address, {"model": "lstm"}) as call:
            assert call.code() == grpc.StatusCode.UNAUTHENTICATED
        with seqwire.connect(guarded.address, token=token) as gpu, gpu.recognize("lstm") as stream:
            stream.send(frames[:25])
            guarded.process.send_signal(signal.SIGTERM)

            def is_refused():
                try:
                    gpu.recognize("lstm").close()
                except seqwire.UnavailableError as error:
                    return "stopping" in str(error)
                return False

            assert eventually(is_refused)
            stream.send(frames[25:])
            models["lstm"].check(stream.finish(), frames)
        assert guarded.process.wait(PATIENCE_SECONDS) == 0
