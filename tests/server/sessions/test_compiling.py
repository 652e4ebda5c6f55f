"""While one session waits for a compiler, the others go on."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import seqwire
from helpers.processes import PATIENCE_SECONDS, Server, eventually
from helpers.served import FEATURES, Model
from helpers.wire import get_info

# While a folder has the file "closed", compiling waits, and says so with the file "waiting".
GATE = """
    import pathlib, time
    gate = pathlib.Path({folder!r})

    def pass_gate():
        while (gate / "closed").exists():
            (gate / "waiting").touch()
            time.sleep(0.01)
"""
# A recurrent layer needs the compiler, whatever is cached.
COMPILERS = {
    "cpu": """
    from concurrent.futures import ThreadPoolExecutor
    from seqwire_server.backends.cpu import CpuBackend as Backend

    def compile_beside(self, other_work, plain=Backend.rnn_engines):
        def rnn_engines(*arguments):
            other_work(ThreadPoolExecutor().submit(pass_gate))
            return plain(self, *arguments)

        self.rnn_engines = rnn_engines

    Backend.compile_beside = compile_beside
    """,
    "cuda": """
    from cupy_backends.cuda.libs import nvrtc
    from seqwire_server.backends.cuda import compiler

    def source(file, plain=compiler.source, **macros):
        return plain(file, **macros) + f"// {gate}" * (macros.get("HIDDEN") == 7)

    compiler.source = source
    nvrtc.compileProgram = lambda *a, plain=nvrtc.compileProgram: pass_gate() or plain(*a)
    """,
}


@pytest.fixture
def address(backend, tmp_path):
    prelude = GATE.format(folder=str(tmp_path)) + COMPILERS[backend]
    options = "--listen", "127.0.0.1:0", "--backend", backend, "--lease", 1
    with Server(*options, prelude=prelude) as server:
        yield server.address


def start_compiling(gpu, folder):
    (folder / "closed").touch()
    gpu.seed(0)
    future = seqwire.Rnn(gpu, "lstm", 3, 7).forward(np.ones((4, 2, 3))).y.fetch()
    assert eventually((folder / "waiting").exists)
    return future


def test_others_are_served_meanwhile(address, tmp_path):
    with seqwire.connect(address) as slow, seqwire.connect(address) as other:
        x = other.tensor([1.0, 2.0])
        (x + x).numpy()
        future = start_compiling(slow, tmp_path)
        for _ in range(20):
            assert (x + x).numpy().tolist() == [2, 4]
        assert not future.done()
        (tmp_path / "closed").unlink()
        other.seed(0)
        expected = seqwire.Rnn(other, "lstm", 3, 7).forward(np.ones((4, 2, 3))).y.numpy()
        np.testing.assert_array_equal(future.result(), expected)


def test_a_session_that_ends_meanwhile_leaves_nothing(address, tmp_path):
    with pytest.raises(KeyError), seqwire.connect(address) as slow:  # noqa: PT012
        held = slow.zeros(1000)
        start_compiling(slow, tmp_path)
        raise KeyError(held)  # Behind an exception, closing does not wait.
    time.sleep(2)  # Past its lease.
    (tmp_path / "closed").unlink()
    assert eventually(lambda: get_info(address).server.server_bytes == 0)


# The first recurrence that meets the closed gate waits there, within its layer.
WITHIN_A_LAYER = """
    from concurrent.futures import ThreadPoolExecutor
    from seqwire._shared import slices
    from seqwire_server.backends.rnn.products import ProductEngine

    def forward(*arguments, plain=ProductEngine.forward):
        if (gate / "closed").exists() and not (gate / "waiting").exists():
            compiled = ThreadPoolExecutor().submit(pass_gate)
            while not (gate / "abandoned").exists():
                time.sleep(0.01)
            slices.present.on_end(compiled)
        return plain(*arguments)

    ProductEngine.forward = forward
"""


def test_a_models_next_batch_follows_a_cancelled_one_that_waited_for_it(tmp_path):
    """They share their buffers, so the next may not start before the first has unwound."""
    with seqwire.local("cpu") as gpu:
        Model("lstm").save(gpu, tmp_path / "m")
    options = "--listen", "127.0.0.1:0", "--backend", "cpu", "--model", f"m={tmp_path / 'm'}"
    prelude, features = GATE.format(folder=str(tmp_path)) + WITHIN_A_LAYER, np.ones((9, FEATURES))
    with ThreadPoolExecutor() as threads, Server(*options, prelude=prelude) as server:
        other = seqwire.connect(server.address)
        wanted = repr(other.model("m").transcribe(features))
        (tmp_path / "closed").touch()
        with pytest.raises(KeyError), seqwire.connect(server.address) as leaving:  # noqa: PT012
            threads.submit(leaving.model("m").transcribe, features)
            raise KeyError(eventually((tmp_path / "waiting").exists))
        assert eventually(lambda: not get_info(server.address).activity.streams)
        (tmp_path / "abandoned").touch()
        result = threads.submit(other.model("m").transcribe, features)
        assert not eventually(result.done, 0.5)
        assert other.tensor(5).item() == 5
        (tmp_path / "closed").unlink()
        assert repr(result.result(PATIENCE_SECONDS)) == wanted
        other.close()
