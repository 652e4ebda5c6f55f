"""Memory comes back, however its owner goes, and running out of it harms nobody."""

import gc
import platform
import time

import numpy as np
import pytest

import seqwire
from helpers.processes import Server, eventually, python, run_python
from helpers.wire import RawSession, get_info

MIB = 2**20


def held(gpu):
    return gpu.info().session_bytes


def all_is_returned(gpu):
    return eventually(lambda: gpu.info().server_bytes == 0)


def test_storage_lives_as_long_as_any_view(gpu):
    tensor = gpu.tensor(np.arange(100.0))
    view = tensor[7]
    tensor.free()
    tensor.free()
    assert (held(gpu), view.item()) == (800, 7)
    del view
    assert held(gpu) == 0


def test_an_idle_client_frees_what_it_drops(gpu, server):
    tensor = gpu.zeros(100)
    assert held(gpu) == 400
    time.sleep(0.01)  # Until its sender sleeps.
    del tensor
    with seqwire.connect(server.address) as other:
        assert all_is_returned(other)


def test_the_cycle_collector_frees_tensors(gpu):
    cycle = [gpu.zeros(100)]
    cycle.append(cycle)
    assert held(gpu) == 400
    del cycle
    gc.collect()
    assert held(gpu) == 0


def test_backward_releases_what_the_pass_saved(gpu):
    rnn, x = seqwire.Rnn(gpu, "lstm", 3, 5), np.ones((4, 2, 3))
    run = rnn.forward(x)
    without_a_tape = held(gpu)
    run = rnn.forward(x, training=True)
    run.backward(run.y, retain=True)
    assert held(gpu) > without_a_tape
    run.backward(run.y)
    assert held(gpu) == without_a_tape


def test_training_holds_no_more_as_it_goes_and_nothing_once_closed(gpu, server):
    rnn, ctc = seqwire.Rnn(gpu, "lstm", 3, 5), seqwire.Ctc(gpu)
    adam, at_rest = seqwire.Adam([rnn]), held(gpu)
    for frames in range(30, 1, -7):
        run = rnn.forward(np.ones((frames, 1, 3)), training=True)
        run.backward(ctc.loss(run.y, [[1]]).grad)
        adam.step()
    del run
    gpu.sync()
    assert eventually(lambda: get_info(server.address).server.server_bytes == at_rest)  # No graphs.
    assert held(gpu) == at_rest
    rnn.close()
    assert adam.step().item() == 0  # The optimiser keeps the parameters alive.
    adam.close()
    assert held(gpu) == 0


def test_closed_sessions_leave_nothing(gpu, server):
    assert all_is_returned(gpu)
    for _ in range(20):
        with seqwire.connect(server.address) as other:
            tensor = other.zeros(100)
            other.sync()
            assert (held(gpu), gpu.info().server_bytes) == (0, 4 * tensor.size)
        assert gpu.info().server_bytes == 0


def test_a_session_that_is_collected_leaves_nothing(gpu, server):
    layer = seqwire.Linear(seqwire.connect(server.address), 3, 2)
    assert layer.state_dict()["bias"].shape == (2,)
    del layer
    assert all_is_returned(gpu)


@pytest.mark.parametrize(
    "work",
    [
        pytest.param("time.sleep(1)", id="idle"),
        pytest.param("gpu.tensor(array)", id="uploading"),
        pytest.param("tensor.numpy()", id="downloading"),
    ],
)
def test_a_killed_client_leaves_nothing(gpu, server, work):
    script = f"""if True:
        import time, seqwire
        gpu = seqwire.connect({server.address!r})
        tensor = gpu.zeros(2**23)
        array = tensor.numpy()
        while True:
            print(flush=True)
            {work}
    """
    with python("-c", script) as client:
        for _ in range(1 if "sleep" in work else 2):
            client.stdout.readline()
        assert gpu.info().server_bytes >= 32 * MIB
        client.kill()
        assert all_is_returned(gpu)


def test_half_an_upload_leaves_nothing(gpu, server):
    with RawSession(server.address) as raw:
        upload = {"upload": {"result": 1, "shape": [MIB], "data": bytes(MIB)}}
        assert raw.ask(upload, {"get_session_info": {}}).session_info.session_bytes == 4 * MIB
    assert all_is_returned(gpu)


def test_a_stalled_download_holds_up_nobody_and_leaves_nothing(gpu, server):
    with RawSession(server.address) as raw:
        zeros = {"zeros": {"result": 1, "shape": [32 * MIB]}}
        assert not raw.ask(zeros, {"read": {"source": {"handle": 1}}}).read_chunk.last
        assert [gpu.tensor(n).item() for n in range(50)] == list(range(50))
        assert gpu.info().server_bytes == 128 * MIB
    assert all_is_returned(gpu)


@pytest.mark.parametrize(
    "ask",
    [
        pytest.param(lambda gpu: gpu.zeros(2**44), id="zeros"),
        pytest.param(lambda gpu: gpu.zeros((MIB, 1)) * gpu.zeros(MIB), id="broadcast"),
        pytest.param(lambda gpu: gpu.zeros((MIB, 0)) @ gpu.zeros((0, MIB)), id="product"),
        pytest.param(lambda gpu: seqwire.Rnn(gpu, "lstm", 3, MIB), id="layer"),
        pytest.param(
            lambda gpu: seqwire.Ctc(gpu).loss(gpu.zeros((MIB, 1, 2)), np.ones((1, MIB // 2), int)),
            id="scratch",
        ),
    ],
)
def test_out_of_memory_harms_nothing(gpu, ask):
    tensor = gpu.tensor(5.0)
    for _ in range(3):
        ask(gpu)
        with pytest.raises(seqwire.OutOfMemoryError, match=r"needs [\d,]+ MiB"):
            gpu.sync()
    assert (held(gpu), tensor.item()) == (8, 5)


def test_a_busy_server_frees_what_a_closed_session_left_in_a_cycle(backend):
    prelude = """
        import gc
        from seqwire_server.objects.tensors import Storage

        def tangled(self, *arguments, plain=Storage.__init__):
            plain(self, *arguments)
            self.itself = self

        Storage.__init__ = tangled
        gc.disable()
    """
    options = "--listen", "127.0.0.1:0", "--backend", backend
    with Server(*options, prelude=prelude) as server, seqwire.connect(server.address) as busy:
        before = busy.info().server_bytes
        with seqwire.connect(server.address) as gpu:
            gpu.zeros(1000)
            assert gpu.info().server_bytes == before + 4000
        assert eventually(lambda: busy.info().server_bytes == before)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it asks glibc")
def test_the_client_leaves_the_allocators_threshold_alone(server):
    script = f"""if True:
        import ctypes, numpy as np, seqwire
        gpu = seqwire.connect({server.address!r})
        array = gpu.tensor(np.ones(40 << 20, np.int32)).numpy()

        class Info(ctypes.Structure):
            _fields_ = [("_", ctypes.c_int * 3), ("maps", ctypes.c_int), ("__", ctypes.c_int * 6)]

        mallinfo = ctypes.CFUNCTYPE(Info)(("mallinfo", ctypes.CDLL(None)))
        maps = mallinfo().maps
        blocks = [np.empty(8 << 20, np.uint8) for _ in range(32)]
        print(mallinfo().maps - maps)
    """
    # Under a raised threshold none would be mapped. A few may fit what is free in the heap.
    assert int(run_python("-c", script).stdout) > 16
