"""A module of seqwire.torch beside torch.nn's, which is its oracle."""

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import seqwire.torch
from helpers.compare import TOLERANCE, assert_close

# The only sizes, since on the GPU each new one compiles kernels.
FRAMES, BATCH, INPUT, HIDDEN, PROJECTED = 5, 3, 7, 4, 2
LENGTHS = [3, 5, 1]

CELLS = pytest.mark.parametrize(
    ("name", "own"),
    [
        pytest.param("LSTM", {}, id="lstm"),
        pytest.param("LSTM", {"proj_size": PROJECTED}, id="projected"),
        pytest.param("GRU", {}, id="gru"),
        pytest.param("RNN", {}, id="tanh"),
        pytest.param("RNN", {"nonlinearity": "relu"}, id="relu"),
    ],
)


def twins(gpu, name="LSTM", **options):
    """Ours and theirs, in float64, with the same parameters."""
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(INPUT, HIDDEN, dtype=torch.float64, **options)
    ours = getattr(seqwire.torch, name)(INPUT, HIDDEN, dtype=torch.float64, **options, session=gpu)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def draw(*shape, seed=0):
    """Values that every floating type holds exactly."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).bfloat16().double()


def batch(seed=0):
    return draw(FRAMES, BATCH, INPUT, seed=seed)


def packed(x):
    return pack_padded_sequence(x, LENGTHS, enforce_sorted=False)


def tensors(result):
    """Those within nested results, in order."""
    if isinstance(result, PackedSequence):
        return [result.data]
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in tensors(part)]
    return [result]


def weighted(result):
    """A loss in which each element counts differently."""
    return sum((part * draw(*part.shape, seed=9)).sum() for part in tensors(result))


def trained(module, result, *inputs):
    """A result, and the gradients that it gives the inputs and the parameters."""
    module.zero_grad()
    weighted(result).backward()
    return result, [leaf.grad for leaf in (*inputs, *module.parameters())]


def assert_match(actual, expected, tolerance=TOLERANCE["float64"]):
    for index, (ours, theirs) in enumerate(zip(tensors(actual), tensors(expected), strict=True)):
        assert (ours is None) == (theirs is None), f"tensor {index}"
        if theirs is not None:
            values = (tensor.detach().double() for tensor in (ours, theirs))
            assert_close(*values, tolerance, f"tensor {index}")


def assert_alike(pair, script):
    """A script gives the same tensors with either."""
    assert_match(*map(script, pair))


def assert_fail_alike(pair, script):
    ours, theirs = pair
    with pytest.raises((RuntimeError, TypeError, ValueError)) as expected:
        script(theirs)
    with pytest.raises(expected.type):
        script(ours)
