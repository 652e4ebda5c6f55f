"""A long operation lets others in, waits for a client that is cut off, and can be cancelled."""

import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import seqwire
from helpers.pauses import PausingServer
from helpers.processes import PATIENCE_SECONDS, Server, eventually, python
from helpers.proxy import Proxy
from helpers.served import FEATURES, Model
from helpers.wire import SERVICE, channel_to, get_info
from seqwire import text
from seqwire._shared.slices import panels
from seqwire.v1.ctc_pb2 import CtcLossRequest

TOKEN = "0123456789abcdef"
SCORES = np.random.default_rng(0).standard_normal((60, 2, 5), np.float32)
LABELS = [[1, 2, 3], [4, 4]]
ALPHABET = text.Alphabet(["-", "|", "a", "b", "c"])


def integers(*shape):
    """Their products are exact, whatever the order of the sums."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)


def program(gpu):
    x = gpu.tensor(integers(3, 3))
    with gpu.record() as recorded:
        for _ in range(40):
            x += 1
    recorded.run()
    return x.numpy()


def recurrence(gpu):
    gpu.seed(0)
    run = seqwire.Rnn(gpu, "lstm", 5, 4, bidirectional=True).forward(SCORES, training=True)
    return run.backward(run.y).x.numpy()


def lexicon(gpu):
    words = ["".join(each) for each in itertools.product("abc", repeat=10)]
    return repr(text.Decoder(gpu, ALPHABET, lexicon=words).decode(SCORES[:1, 0]))


def layers(gpu):
    gpu.seed(0)
    return [*seqwire.Rnn(gpu, "lstm", 2, 2, num_layers=10).state_dict().values()][-1]


WORK = {
    "program": program,
    "product": lambda gpu: (gpu.tensor(integers(800, 40)) @ gpu.tensor(integers(40, 900))).numpy(),
    "formula": lambda gpu: gpu.ops.gelu(gpu.tensor(integers(800, 800))).numpy(),
    "recurrence": recurrence,
    "loss": lambda gpu: seqwire.Ctc(gpu).loss(SCORES, LABELS).grad.numpy(),
    "alignment": lambda gpu: repr(seqwire.Ctc(gpu).align(SCORES, LABELS)),
    "search": lambda gpu: repr(seqwire.Ctc(gpu).decode(SCORES, beam=4)),
    "words": lambda gpu: repr(text.Decoder(gpu, ALPHABET).decode(SCORES[:, 0], hotwords=["ab"])),
    "lexicon": lexicon,
    "layers": layers,
    "transcription": lambda gpu: repr(gpu.model("m").transcribe(SCORES[:, 0])),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with seqwire.local("cpu") as gpu:
        Model("lstm").save(gpu, path := tmp_path_factory.mktemp("model") / "model")
    return path


@pytest.fixture(scope="module")
def pausing(tmp_path_factory, model, backend):
    (tokens := (folder := tmp_path_factory.mktemp("gate")) / "tokens").write_text(TOKEN)
    with PausingServer(folder, backend, "--model", f"m={model}", "--tokens", tokens) as server:
        yield server


@pytest.fixture(scope="module")
def plain(model, backend):
    options = "--listen", "127.0.0.1:0", "--backend", backend, "--model", f"m={model}"
    with Server(*options) as server, seqwire.connect(server.address) as gpu:
        yield gpu


@pytest.fixture(params=WORK)
def name(request, backend):
    if (request.param, backend) == ("formula", "cuda"):
        pytest.skip("on a GPU a formula is one kernel")
    return request.param


def connect(address):
    return seqwire.connect(address, token=TOKEN)


def info(server):
    return get_info(server.address, TOKEN)


def is_working(server):
    before = info(server).activity.people[0].device_seconds
    time.sleep(0.2)
    return info(server).activity.people[0].device_seconds > before


def test_others_work_in_its_midst_and_its_result_is_the_same(pausing, plain, name):
    with connect(pausing.address) as slow, connect(pausing.address) as other:
        with ThreadPoolExecutor(1) as thread, pausing.holding() as is_held:
            result = thread.submit(WORK[name], slow)
            assert is_held()
            assert (other.tensor([1.0, 2.0]) + 1).numpy().tolist() == [2, 3]
            assert not result.done()
        np.testing.assert_array_equal(result.result(), WORK[name](plain))


def test_live_streams_go_on_and_count_for_their_caller(pausing):
    with connect(pausing.address) as slow, connect(pausing.address) as live:
        with ThreadPoolExecutor(1) as thread, pausing.holding() as is_held:
            thread.submit(recurrence, slow)
            assert is_held()
            stream_through(live)
        before = info(pausing).activity.people[0].device_seconds
        stream_through(live)
        assert info(pausing).activity.people[0].device_seconds > before


def stream_through(gpu):
    features = integers(90, FEATURES)
    with gpu.recognize("m") as stream:
        stream.send(features)
        Model("lstm").check(stream.finish(), features)


def test_an_exception_that_ends_the_session_cancels_it(pausing, name):
    before = info(pausing).server.server_bytes
    with ThreadPoolExecutor(1) as thread, pausing.holding() as is_held:
        with pytest.raises(KeyError), connect(pausing.address) as gpu:  # noqa: PT012
            result = thread.submit(WORK[name], gpu)
            raise KeyError(is_held())
        assert isinstance(result.exception(), seqwire.SeqwireError)
        assert eventually(lambda: info(pausing).server.server_bytes == before)
        assert eventually(lambda: not is_working(pausing))


def test_ctrl_c_cancels_it_without_a_with_block(pausing):
    script = f"""
import numpy, seqwire, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
gpu = seqwire.connect({pausing.address!r}, token={TOKEN!r})
seqwire.Ctc(gpu).decode(numpy.zeros((60, 1, 5)), beam=4)
"""
    with pausing.holding() as is_held, python("-c", script) as client:
        assert is_held()
        client.send_signal(signal.SIGINT)
        assert eventually(lambda: not info(pausing).activity.sessions)
        assert eventually(lambda: not is_working(pausing))


def test_a_deadline_cancels_it(pausing):
    request = CtcLossRequest(
        shape=SCORES.shape, x=SCORES.flat, labels=[{"labels": x} for x in LABELS]
    )
    with pausing.holding() as is_held, channel_to(pausing.address) as channel:
        call = channel.unary_unary(f"/{SERVICE}/CtcLoss").future(
            request.SerializeToString(), 1, [("authorization", f"Bearer {TOKEN}")]
        )
        assert is_held()
        assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        assert eventually(lambda: not is_working(pausing))


def test_it_waits_while_its_client_is_cut_off(pausing, plain):
    with Proxy(pausing.address) as proxy, connect(proxy.address) as gpu:
        with ThreadPoolExecutor(1) as thread, pausing.holding() as is_held:
            result = thread.submit(program, gpu)
            assert is_held()
            proxy.to_server.clear()
            proxy.cut()
            assert eventually(lambda: info(pausing).activity.disconnected_sessions)
            was_paused = eventually(lambda: not is_working(pausing))
            proxy.to_server.set()
        assert was_paused
        np.testing.assert_array_equal(result.result(), program(plain))


def test_earlier_replies_do_not_wait_for_it_and_its_scratch_counts(pausing, monkeypatch):
    monkeypatch.setattr("seqwire._link.outbox.LINGER_SECONDS", PATIENCE_SECONDS)
    with connect(pausing.address) as gpu, pausing.holding() as is_held:
        rnn, x = seqwire.Rnn(gpu, "lstm", 5, 64), gpu.tensor(SCORES)
        gpu.sync()
        before, early = info(pausing).server.server_bytes, x.fetch()
        late = rnn.forward(x).y.fetch()
        assert is_held()
        np.testing.assert_array_equal(early.result(PATIENCE_SECONDS), SCORES)
        assert not late.done()
        gates_bytes = 60 * 2 * 4 * 64 * 4
        assert info(pausing).server.server_bytes > before + gates_bytes


@pytest.mark.parametrize(
    ("left", "right"),
    [((700, 3), (3, 300)), ((1, 3), (3, 999)), ((3, 2, 300, 3), (2, 3, 5)), ((5, 2, 3), (1, 3, 9))],
)
def test_panels_cover_a_product_once(left, right):
    a, b = integers(*left), integers(*right)
    c, count = np.zeros_like(a @ b), 0
    for out, x, y in panels(c, a, b, 1):
        out += x @ y
        count += 1
    assert count > 4
    np.testing.assert_array_equal(c, a @ b)


@pytest.mark.parametrize("side", [10, 4096])
def test_calls_on_large_tensors_count_towards_the_turn_by_their_bytes(backend, side):
    """On a GPU they are quick to launch. The last one repeats recorded launches."""
    prelude = """
        from seqwire_server.plans import call
        call.pause = lambda seconds: print(seconds, flush=True)
    """
    with Server("--listen", "127.0.0.1:0", "--backend", backend, prelude=prelude) as server:
        with seqwire.connect(server.address) as gpu:
            x = gpu.zeros((side, side))
            x + x
            gpu.ops.norms([x, x])
            x.scale(2)
            x.scale(2)
            gpu.sync()
        server.process.terminate()
        seconds = np.float64(server.process.stdout.read().split())
    np.testing.assert_allclose(seconds / seconds[:1], [1, 3, 2, 1, 1] * (side > 10), 1e-6)


def test_a_finished_calls_scratch_does_not_count_in_the_pause_after_it():
    endless = """
        from seqwire._shared.slices import pause
        from seqwire_server.plans import call

        def stay(_):
            print(flush=True)
            while True:
                pause()

        call.pause = stay
    """
    server = Server("--listen", "127.0.0.1:0", "--backend", "cpu", prelude=endless)
    with server, pytest.raises(KeyError), seqwire.connect(server.address) as gpu:  # noqa: PT012
        before = gpu.info().server_bytes
        gpu.ops.sort(gpu.zeros(1 << 22))[0][0].fetch()
        server.process.stdout.readline()
        assert (get_info(server.address).server.server_bytes - before) >> 20 == 16 + 16 + 32
        raise KeyError


def test_a_recordings_search_is_cancelled_with_its_call(model, tmp_path):
    endless = """
        from seqwire._shared.slices import pause
        from seqwire_server.backends.cpu import text_search

        def search(search, x, lengths, plain=text_search.search):
            if len(x) == 60:
                print(flush=True)
            while len(x) == 60:
                pause()
            return plain(search, x, lengths)

        text_search.search = search
    """
    (tokens := tmp_path / "tokens").write_text(TOKEN)
    options = "--listen", "127.0.0.1:0", "--backend", "cpu", "--model", f"m={model}"
    server = Server(*options, "--tokens", tokens, prelude=endless)
    with ThreadPoolExecutor(1) as thread, server:
        with pytest.raises(KeyError), connect(server.address) as gpu:  # noqa: PT012
            thread.submit(gpu.model("m").transcribe, SCORES[:, 0], ["1"])
            raise KeyError(server.process.stdout.readline())
        assert eventually(lambda: not is_working(server))


def test_a_paused_alignment_of_a_recording_keeps_its_scratch(model, tmp_path):
    endless = """
        from seqwire._shared.slices import pause
        from seqwire_server.sessions.transcription import readers

        def align(*arguments):
            arguments[-1](20 << 20)
            print(flush=True)
            while True:
                pause()

        readers.align = align
    """
    (tokens := tmp_path / "tokens").write_text(f"{TOKEN} memory=32MiB")
    options = "--listen", "127.0.0.1:0", "--backend", "cpu", "--model", f"m={model}"
    server = Server(*options, "--tokens", tokens, prelude=endless)
    with ThreadPoolExecutor(2) as threads, server:
        with connect(server.address) as gpu:
            threads.submit(gpu.model("m").align, SCORES[:, 0], ["1"])
            server.process.stdout.readline()
            second = threads.submit(gpu.model("m").align, SCORES[:, 0], ["1"])
            assert isinstance(second.exception(PATIENCE_SECONDS), seqwire.OutOfMemoryError)
        assert eventually(lambda: not info(server).activity.people[0].memory_bytes)
