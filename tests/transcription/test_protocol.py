"""The Transcribe call as a client in another language makes it, and what an operator sees of it."""

import itertools
import json
import os
import queue
import re
import signal
import socket
import subprocess
import urllib.request

import grpc
import numpy as np
import pytest

import seqwire
from helpers.acoustic import RATE, assert_nearly_same, babble, timed_words
from helpers.processes import PATIENCE_SECONDS, ROOT, Server, eventually
from helpers.proxy import Proxy
from helpers.wire import channel_to, get_info
from seqwire.v1.transcribe_pb2 import TranscribeRequest, TranscribeResponse

SETTINGS = {"model": "local", "format": "SAMPLE_FORMAT_INT16", "sample_rate": RATE}
TOKEN = "a-token-for-this-test"
NODE = ROOT / "examples" / "node"


def transcribe(channel, requests, **options):
    return channel.stream_stream(
        "/seqwire.v1.Compute/Transcribe",
        lambda request: TranscribeRequest(**request).SerializeToString(),
        TranscribeResponse.FromString,
    )(iter(requests), timeout=PATIENCE_SECONDS, **options)


def words(responses):
    found = [word for response in responses for each in response.segments for word in each.words]
    return [(w.text, round(w.start_seconds, 6), round(w.end_seconds, 6)) for w in found]


def test_requests_may_end_anywhere(speech_server, speech, rng):
    clip = babble(rng, 33)
    data, cuts = clip.tobytes(), [0, 0, 1, 4, *sorted(rng.integers(5, 2 * len(clip), 30)), None]
    requests = [{"samples": data[a:b]} for a, b in itertools.pairwise(cuts)]
    with channel_to(speech_server.address) as channel:
        got = words(transcribe(channel, [{"settings": SETTINGS}, *requests]))
    assert got == timed_words(speech.model("local").transcribe(clip, sample_rate=RATE))


@pytest.mark.parametrize(
    ("reason", "changes", "later"),
    [
        ("settings is missing", None, {}),
        ("one that is served: wav2vec2", {"model": "other"}, {}),
        ("format is 0", {"format": 0}, {}),
        ("sample_rate is 44100", {"sample_rate": 44100}, {}),
        ("width is 80", {"width": 80}, {}),
        ("unknown to this server", {"decoder_key": b"x" * 16}, {}),
        ("hotwords[0] is 201", {"hotwords": ["a" * 201]}, {}),
        ("align is given with", {"align": True, "hotwords": ["a"]}, {}),
        ("lines is given", {}, {"lines": ["a"]}),
        ("given again", {}, {"settings": SETTINGS}),
        ("a multiple of 2", {}, {"samples": b"abc"}),
    ],
)
def test_a_mistake_is_the_calls_status(speech_server, reason, changes, later):
    first = {} if changes is None else {"settings": SETTINGS | changes}
    with channel_to(speech_server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        list(transcribe(channel, [first, later]))
    assert caught.value.code().name in ("INVALID_ARGUMENT", "NOT_FOUND")
    assert reason in caught.value.details()


def test_a_call_that_is_kept_open_takes_recordings_in_turn(speech_server, tiny, rng):
    clips, kept = [babble(rng, 1), babble(rng, 0), babble(rng, 2)], SETTINGS | {"keep_open": True}
    requests = [{"settings": kept, "samples": clip.tobytes(), "finish": True} for clip in clips]
    with channel_to(speech_server.address) as channel:
        responses = list(transcribe(channel, requests))
    assert [each.final for each in responses] == [True] * 3
    wanted = [tiny["local"].words(clip, 0.02) if len(clip) else [] for clip in clips]
    assert [words([each]) for each in responses] == wanted


def test_a_break_between_recordings_goes_unnoticed(speech_server, rng):
    clip = babble(rng, 1)
    with Proxy(speech_server.address) as proxy, seqwire.connect(proxy.address) as gpu:
        model = gpu.model("local")
        first = model.transcribe(clip, sample_rate=RATE)
        for _ in range(3):
            proxy.cut()
            assert timed_words(model.transcribe(clip, sample_rate=RATE)) == timed_words(first)


def test_so_does_one_that_the_next_call_meets_too(speech_server, rng):
    """gRPC may put a new call on a connection that it is still closing."""
    clip = babble(rng, 1)
    with Proxy(speech_server.address) as proxy, seqwire.connect(proxy.address) as gpu:
        model = gpu.model("local")
        first = model.transcribe(clip, sample_rate=RATE)
        proxy.cut()
        proxy.cut_after(proxy.to_server, clip.nbytes // 2)
        assert timed_words(model.transcribe(clip, sample_rate=RATE)) == timed_words(first)
        assert proxy.cuts == 1


def test_an_abandoned_alignment_leaves_nothing(speech_server, speech, rng):
    requests, data = queue.SimpleQueue(), babble(rng, 100).tobytes()
    speech.model("local").transcribe(np.frombuffer(data, np.int16), sample_rate=RATE)
    requests.put({"settings": SETTINGS | {"align": True}, "lines": ["A" * 3_000_000]})
    with channel_to(speech_server.address) as channel:
        before, call = speech.info().server_bytes, transcribe(channel, iter(requests.get, None))
        assert eventually(lambda: speech.info().server_bytes > before + 10**7)
        requests.put({"samples": data})
        call.cancel()
        requests.put(None)
    assert eventually(lambda: speech.info().server_bytes < before + 10**6, 10)


def test_input_that_may_wait_counts_against_its_callers_memory(backend, tiny, rng, tmp_path):
    (tokens := tmp_path / "tokens").write_text(f"{TOKEN} name=ada memory=32MiB")
    options = f"--backend={backend}", f"--model=local={tiny['local'].folder}", f"--tokens={tokens}"
    clip, requests = babble(rng, 70), queue.SimpleQueue()
    requests.put({"settings": SETTINGS, "samples": clip.tobytes()})

    def held_bytes():
        return sum(each.memory_bytes for each in get_info(server.address, TOKEN).activity.people)

    with (
        Server("--listen=127.0.0.1:0", *options) as server,
        channel_to(server.address) as channel,
        seqwire.connect(server.address, token=TOKEN) as gpu,
    ):
        model, metadata = gpu.model("local"), [("authorization", f"Bearer {TOKEN}")]
        call = transcribe(channel, iter(requests.get, None), metadata=metadata)
        assert eventually(lambda: held_bytes() > 16 << 20)
        with pytest.raises(seqwire.OutOfMemoryError, match="ada's share holds"):
            model.transcribe(clip, sample_rate=RATE)
        assert model.transcribe(clip[: 30 * RATE], sample_rate=RATE)
        requests.put(None)
        wanted = words(call)
        assert timed_words(model.transcribe(clip, sample_rate=RATE)) == wanted
        assert eventually(lambda: not held_bytes())


def test_a_batch_that_does_not_fit_is_split(backend, speech, tiny, rng, capfd):
    small_device = """
        from seqwire_server.sessions.transcription import scorers, transcriber

        def run(self, x, lengths, plain=scorers.GraphScorer.run):
            if x.size > 30 * 16000 or x.shape[1] == 2 * 16000:
                raise MemoryError("no room")
            return plain(self, x, lengths)

        scorers.GraphScorer.run, transcriber.BATCH_SECONDS["cpu"] = run, 320
    """
    options = f"--backend={backend}", f"--model=local={tiny['local'].folder}"
    server, clip = Server("--listen=127.0.0.1:0", *options, prelude=small_device), babble(rng, 100)
    with server, channel_to(server.address) as channel:
        got = words(transcribe(channel, [{"settings": SETTINGS, "samples": clip.tobytes()}]))
        alone = {"settings": SETTINGS, "samples": clip[: 2 * RATE].tobytes()}
        assert transcribe(channel, [alone]).code().name == "RESOURCE_EXHAUSTED"
    assert "did not fit in memory" in capfd.readouterr().err
    assert_nearly_same(got, timed_words(speech.model("local").transcribe(clip, sample_rate=RATE)))


def test_tokens_limits_metrics_and_draining_apply(backend, tiny, rng, tmp_path):
    (tokens := tmp_path / "tokens").write_text(TOKEN)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        metrics = f"127.0.0.1:{spare.getsockname()[1]}"
    options = (
        "--listen=127.0.0.1:0",
        f"--backend={backend}",
        f"--model=local={tiny['local'].folder}",
    )
    options += f"--tokens={tokens}", f"--metrics={metrics}", "--max-streams=1", "--grace=60"
    clip, metadata = babble(rng, 3), [("authorization", f"Bearer {TOKEN}")]
    requests = queue.SimpleQueue()

    def metric(name):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{metrics}") as page:
            return float(re.search(f"^seqwire_{name} (.*)", page.read().decode(), re.M)[1])

    with Server(*options) as server, channel_to(server.address) as channel:
        assert transcribe(channel, [{"settings": SETTINGS}]).code().name == "UNAUTHENTICATED"
        with seqwire.connect(server.address, token=TOKEN) as gpu:
            model = gpu.model("local")
            wanted = timed_words(model.transcribe(clip, sample_rate=RATE))
            assert metric("transcribed_seconds_total") == pytest.approx(3, abs=0.05)
            assert metric("batches_total") == 1
            requests.put({"settings": SETTINGS})
            call = transcribe(channel, iter(requests.get, None), metadata=metadata)
            assert eventually(lambda: metric("streams") == 1)
            with pytest.raises(seqwire.UnavailableError, match="all 1 streams are in use"):
                model.transcribe(clip, sample_rate=RATE)
        server.process.send_signal(signal.SIGTERM)
        assert eventually(lambda: metric("serving") == 0)
        late = transcribe(channel, [{"settings": SETTINGS}], metadata=metadata)
        assert late.details() == "the server is stopping"
        requests.put({"samples": clip.tobytes()})
        requests.put(None)
        assert words(call) == wanted
        assert server.process.wait(PATIENCE_SECONDS / 2) == 0


@pytest.mark.skipif(not (NODE / "node_modules").exists(), reason="run `npm ci` in examples/node")
def test_the_node_example_transcribes(speech_server, speech, rng):
    clip = babble(rng, 40)

    def node(*arguments):
        return subprocess.run(
            ["node", "transcribe.js", *arguments], cwd=NODE, input=clip.tobytes(),
            env=os.environ | {"SEQWIRE_ADDRESS": speech_server.address},
            capture_output=True, timeout=PATIENCE_SECONDS, check=False,
        )  # fmt: skip

    got = [json.loads(line) for line in node("local").stdout.splitlines()]
    wanted = speech.model("local").transcribe(clip, sample_rate=RATE)
    assert got == [{"start": each.start, "end": each.end, "text": each.text} for each in wanted]
    refused = node("local", "8000")
    assert (refused.returncode, b"sample_rate is 8000" in refused.stderr) == (1, True)
