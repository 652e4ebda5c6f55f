"""GPUs other than Hopper: their kernels compile, and their paths give the same results."""

import functools
import re
from importlib.resources import files

import numpy as np
import pytest
import torch

import seqwire
from helpers.nvrtc import compile_for, targets
from helpers.planner import Planner
from helpers.processes import Server
from seqwire._shared.operations.matrix import members, selection
from seqwire._shared.operations.primitives import Noise
from seqwire._shared.operations.reducing import line_sum
from seqwire_server.backends import NUMPY_DTYPES
from seqwire_server.backends.cuda import capability
from seqwire_server.backends.cuda.sources import source, type_macros

KERNELS = files("seqwire_server.backends.cuda") / "kernels"
FILES = sorted(each.name for each in KERNELS.iterdir() if each.name.endswith(".cu"))
TEAM = {"Cell": "Gru", "HIDDEN": 64, "DIRECTIONS": 1, "TILES": 1, "CLUSTER": 0, "SLICED": 0}
MACROS = {
    "attention.cu": {"Mask": "bool"},
    "attention_fused.cu": {"WIDTH": 32, "Mask": "bool", "BACKWARD": 0},
    "ctc_emit.cu": {"TEAM": 32, "HELD": 4},
    "ctc_scan.cu": {"LONG": 0},
    "max_pool.cu": {"RANK": 1, "Index": "int"},
    "pad.cu": {"Target": "float"},
    "rnn_backward.cu": TEAM,
    "rnn_forward.cu": TEAM,
    "rnn_general.cu": {"Cell": "Gru"},
    "text_search.cu": {"BLOCK": 128},
}


@functools.cache
def planned():
    """A source of each file that takes a formula. Where a file takes any type, it is bfloat16."""
    device, x = Planner(), np.zeros((64, 64), np.float32)
    half = x.astype(NUMPY_DTYPES["bfloat16"])
    device.elementwise(members.times, half, half, half)
    device.lines(line_sum, half[:, :1], half)
    device.each(members.times, [half], [half], [half])
    device.contract(half[None], half[None], half[None], None, True)
    device.map(members.times, x, x.T, x.T)
    device.map(members.identity, x, Noise("normal", 0))
    gathering = selection.gathering(device, np.arange(64))
    device.mix(members.taken, x, x, gathering)
    device.mix(members.taken, x.T, x.T, gathering)
    device.mix(members.taken, x.T, x.T, selection.summing(device, np.array([[0, 2]])))
    return {name: text for name in FILES for text in device.sources if source(name) in text}


def sample(name):
    has_halves = "halves.cuh" in (KERNELS / name).read_text() or name in ("rnn_forward.cu",)
    types = type_macros("bfloat16" if has_halves else "float32")
    return planned().get(name) or source(name, **types, **MACROS.get(name, {}))


@pytest.mark.parametrize("name", FILES)
def test_a_kernel_file_compiles_for_every_gpu_and_version_of_cuda(name):
    """In one variant. `make test-kernels` takes them all."""
    for target in targets(text := sample(name)):
        assert "warning" not in compile_for(text, *target), target


def test_an_older_gpu_is_refused_with_the_lowest_capability():
    assert [capability.in_effect(each) for each in (75, 87, 121)] == [75, 87, 121]
    with pytest.raises(seqwire.UnsupportedError, match=r"is 7\.0, and seqwire needs 7\.5 or later"):
        capability.in_effect(70)


def test_forcing_a_capability_reaches_every_choice_in_the_kernels(monkeypatch):
    monkeypatch.setenv("SEQWIRE_CAPABILITY", "75")
    assert (capability.in_effect(90), capability.shared_limit(227 << 10)) == (75, 64 << 10)
    for name in FILES:
        assert not re.search(r"(?<!#ifdef )__CUDA_ARCH__", source(name))
    assert "warning" not in compile_for(
        source("pad.cu", Store="float", Real="float", Target="BFloat"), 90, 13
    )
    monkeypatch.setenv("SEQWIRE_CAPABILITY", "7.5")
    with pytest.raises(seqwire.InvalidArgumentError, match="75, 80, 86, 89"):
        capability.forced()


def test_a_cudnn_that_fails_its_self_test_is_disabled_and_the_server_serves(backend, capfd):
    """The CPU has no cuDNN, so there the problem stands for any that goes wrong."""
    prelude = """
        from seqwire_server.sessions import selftest
        wrong = selftest._recurrence()[0], [9.0]
        selftest._problems = lambda _: [("cudnn", wrong)]
    """
    with (
        Server("--listen", "127.0.0.1:0", "--backend", backend, prelude=prelude) as server,
        seqwire.connect(server.address) as gpu,
    ):
        assert "the engine 'cudnn' is not available: its self-test gave" in capfd.readouterr().err
        x = np.ones((2, 1, 3))
        seqwire.Rnn(gpu, "lstm", 3, 300, precision="exact").forward(x).y.numpy()
        with pytest.raises(seqwire.UnsupportedError, match=r"(?i)cudnn"):  # noqa: PT012
            seqwire.Rnn(gpu, "lstm", 3, 4, engine="cudnn").forward(x)
            gpu.sync()


@pytest.mark.cuda
@pytest.mark.parametrize(("older", "variant"), [("75", "general"), ("86", "grid")])
def test_an_older_gpus_paths_agree_with_pytorch(older, variant, backend):
    torch.manual_seed(0)
    options = "--listen", "127.0.0.1:0", "--backend", backend
    with (
        Server(*options, env={"SEQWIRE_CAPABILITY": older}) as server,
        seqwire.connect(server.address) as gpu,
    ):
        x, theirs = torch.randn(9, 5, 16), torch.nn.LSTM(16, 100)
        (rnn := seqwire.Rnn(gpu, "lstm", 16, 100)).load_state_dict(theirs.state_dict())
        np.testing.assert_allclose(
            rnn.forward(x.numpy()).y.numpy(), theirs(x)[0].detach(), atol=3e-3
        )
        assert variant == rnn.backend_state().variant
        q, weight = torch.randn(2, 2, 40, 32), torch.randn(8, 2, 3, 3) / 4
        for dtype, tolerance in [("float32", 1e-2), ("float16", 1e-2)]:
            own = [gpu.tensor(each.numpy()).astype(dtype) for each in (q, weight)]
            for got, expected in [
                (
                    gpu.ops.attention(*[own[0]] * 3)[0],
                    torch.nn.functional.scaled_dot_product_attention(q, q, q),
                ),
                (
                    gpu.ops.convolution(*own, precision="fast"),
                    torch.nn.functional.conv2d(q, weight),
                ),
            ]:
                np.testing.assert_allclose(got.astype("float32").numpy(), expected, atol=tolerance)
        halves = gpu.tensor(np.eye(4)).astype("bfloat16")
        assert (halves + halves).astype("float32").numpy().trace() == 8
        if older == "75":
            with pytest.raises(seqwire.UnsupportedError, match="bfloat16 need compute capability"):
                (halves @ halves).astype("float32").numpy()
