"""A recurrent layer beside its oracle, PyTorch in float64.

The tensor-core kernels are compiled for each cell, hidden size, dtype, number of directions and
number of tiles, at seconds apiece. So the tests share a few: bidirectional layers of hidden size
100 wherever they can, and `ONE_WAY` otherwise.
"""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import seqwire
from helpers.compare import TOLERANCE, assert_close, rounded

INPUT = 7
LENGTHS = [4, 0, 6, 1, 6, 3, 0, 2, 5]
CELLS = ["lstm", "gru", "tanh", "relu"]
ONE_WAY = {"lstm": "float32", "gru": "float16", "tanh": "bfloat16", "relu": "float32"}
_ACTIVATIONS = {"y", "h", "c", "dx", "dh", "dc"}  # Other results are weight gradients.

# What precision="fast" may cost on a GPU, in any result, float32 weight gradients included.
FAST_TOLERANCE = {
    # Each factor is rounded to 11 bits, as in TF32. A gradient has passed through several such
    # products in a row, each of which costs about 4e-4.
    "float32": 2e-3,
    # Activations, gates, their gradients and the input weights are kept in the half type between
    # products, as in cuDNN. A gradient has met about eight such roundings.
    "float16": 8 * 2**-11,
    "bfloat16": 8 * 2**-8,
}


def on_cuda(*values, **options):
    return pytest.param(*values, marks=pytest.mark.cuda, **options)


ENGINES = ["auto", on_cuda("cudnn")]
# At hidden size 100 on a GPU: the tensor-core kernel, the general kernel, and cuDNN.
PATHS = [
    pytest.param({"precision": "fast"}, id="fast"),
    pytest.param({"precision": "exact"}, id="exact"),
    on_cuda({"engine": "cudnn"}, id="cudnn"),
]


def decay(rnn):
    for gradient in rnn.gradients().values():
        gradient.copy_from(0)  # A step skips the values whose gradients nothing has written.
    seqwire.Sgd([rnn], lr=0.5, weight_decay=1.0).step()


WRITES = [
    pytest.param(decay, id="step"),
    pytest.param(
        lambda rnn: rnn.load_state_dict({n: -each for n, each in rnn.state_dict().items()}),
        id="load",
    ),
    pytest.param(lambda rnn: rnn.parameters()["weight_ih_l0"][:50].copy_from(1), id="view"),
]


def gradients(layer):
    return {name: gradient.numpy() for name, gradient in layer.gradients().items()}


def present(**named):
    return {name: value for name, value in named.items() if value is not None}


def ragged(rng, batch, frames):
    """Lengths from 0 to `frames`, which is among them."""
    return rng.permutation([frames, *rng.integers(0, frames + 1, batch - 1)])


@dataclass
class Batch:
    """The inputs of a pass, time first and with NaN in the padding. States may be left out."""

    lengths: np.ndarray
    x: np.ndarray
    dy: np.ndarray
    first: dict
    last: dict

    @property
    def padding(self):
        return np.arange(len(self.x))[:, None] >= self.lengths


class Model:
    """An `Rnn`, by default bidirectional, whose gates go well out of their linear range."""

    def __init__(
        self, gpu, rng, cell="lstm", hidden=100, *, num_layers=1, bidirectional=True,
        bias="double", proj_size=0, batch_first=False, dtype="float32", precision="fast", **more,
    ):  # fmt: skip
        shape = {"num_layers": num_layers, "bidirectional": bidirectional}
        self.rnn = seqwire.Rnn(
            gpu, cell, INPUT, hidden, bias=bias, proj_size=proj_size, batch_first=batch_first,
            dtype=dtype, precision=precision, **shape, **more,
        )  # fmt: skip
        self._rng, self._cell, self._dtype = rng, cell, dtype
        self._sum_dtype = "float64" if dtype == "float64" else "float32"
        self._axes = (1, 0, 2) if batch_first else (0, 1, 2)
        self._directions = 1 + bidirectional
        self._sizes = {"h": proj_size or hidden} | ({"c": hidden} if cell == "lstm" else {})
        fast = precision == "fast" and dtype != "float64"
        self._rounds = fast and self.rnn.backend_state().engine != "numpy"
        self._switched = fast and cell == "relu"

        kind, own = {
            "lstm": (torch.nn.LSTM, {"proj_size": proj_size}),
            "gru": (torch.nn.GRU, {}),
        }.get(cell, (torch.nn.RNN, {"nonlinearity": cell}))
        self._torch = kind(INPUT, hidden, bias=bias != "none", dtype=torch.float64, **shape, **own)
        self.new_weights()

    def new_weights(self):
        weights = {
            name: (self._rng.random(each.shape, np.float32) - 0.5)
            * (12 / (*each.shape, 4)[1]) ** 0.5
            for name, each in self.rnn.parameters().items()
        }
        if self._switched:
            self._add_switches(weights)
        self.rnn.load_state_dict(weights)

    def _add_switches(self, weights):
        """Keep relu's inputs near 1 or -1, since its gradient jumps if a rounding flips a sign.

        Feature 0 of x is 1 or -1, and turns each unit on or off in each frame. Units 0 and 1 hold
        its positive and its negative part, and do the same for the next layer.
        """
        for name, values in weights.items():
            values *= 0.125
            values[:2] = 0
            if name.startswith("weight_ih"):
                values[:, 0] = [1, -1, *self._rng.choice([1, -1], len(values) - 2)]
                if not name.startswith("weight_ih_l0"):
                    values[:, 1] = -values[:, 0]

    def batch(self, lengths=LENGTHS, *, states=True, scale=1.0, spare=0):
        """Draw inputs. `scale` is the size of the upstream gradients; `spare` adds padding."""

        def draw(size, *shape):
            return rounded(size * self._rng.standard_normal(shape), self._dtype)

        frames, count = max(lengths) + spare, len(lengths)
        stack, sizes = self._torch.num_layers * self._directions, self._sizes if states else {}
        batch = Batch(
            np.array(lengths),
            x=draw(1, frames, count, INPUT),
            dy=draw(scale, frames, count, self._directions * self._sizes["h"]),
            first={name: draw(0.7, stack, count, size) for name, size in sizes.items()},
            last={name: draw(scale, stack, count, size) for name, size in sizes.items()},
        )
        if self._switched:
            batch.x[..., 0] = np.sign(batch.x[..., 0])
        batch.x[batch.padding] = batch.dy[batch.padding] = np.nan
        return batch

    def expected(self, batch):
        """Every result, by name. PyTorch takes no empty sequence: one keeps its state."""
        weights, oracle = self.rnn.state_dict(), self._torch
        for name, parameter in oracle.named_parameters():
            parameter.data[...], parameter.grad = torch.tensor(weights.get(name, 0)), None
        stack = oracle.num_layers * self._directions, len(batch.lengths)
        zeros = {name: np.zeros((*stack, size)) for name, size in self._sizes.items()}
        x = torch.tensor(batch.x, requires_grad=True)
        first = {n: torch.tensor(s, requires_grad=True) for n, s in (zeros | batch.first).items()}

        some = np.flatnonzero(batch.lengths)
        packed = pack_padded_sequence(x[:, some], batch.lengths[some], enforce_sorted=False)
        given = tuple(state[:, some] for state in first.values())
        packed, final = oracle(packed, given if self._cell == "lstm" else given[0])
        results = {"y": torch.zeros(batch.dy.shape, dtype=torch.float64)}
        results["y"][:, some], _ = pad_packed_sequence(packed, total_length=len(x))
        for name, state in zip(first, final if self._cell == "lstm" else [final], strict=True):
            results[name] = first[name].clone()
            results[name][:, some] = state
        if self._switched:
            assert not ((results["y"] > 0) & (results["y"] < 0.05)).any(), "too near relu's kink"

        upstream = {"y": np.nan_to_num(batch.dy)} | zeros | batch.last
        torch.autograd.backward([*results.values()], [torch.tensor(upstream[n]) for n in results])
        results |= {"dx": x.grad} | {f"d{name}": state.grad for name, state in first.items()}
        results |= {name: getattr(oracle, name).grad for name in weights}
        return {name: result.detach().numpy() for name, result in results.items()}

    def forward(self, batch, training=True):
        x = batch.x.transpose(self._axes)
        return self.rnn.forward(x, batch.lengths, **batch.first, training=training)

    def outputs(self, run):
        return present(y=run.y.permute(self._axes), h=run.h, c=run.c)

    def finish(self, run, batch, retain=False):
        """Run backward from zeroed gradients, and return every result of the pass by name."""
        self.rnn.zero_grad()
        grads = run.backward(batch.dy.transpose(self._axes), *batch.last.values(), retain=retain)
        found = self.outputs(run) | present(dx=grads.x.permute(self._axes), dh=grads.h, dc=grads.c)
        assert {each.dtype for each in found.values()} == {self._dtype}
        return {name: each.numpy() for name, each in found.items()} | gradients(self.rnn)

    def assert_close(self, found, expected):
        for name, result in found.items():
            own = TOLERANCE[self._dtype if name in _ACTIVATIONS else self._sum_dtype]
            tolerance = max(own, FAST_TOLERANCE[self._dtype]) if self._rounds else own
            assert_close(result, expected[name], tolerance, name)

    def check_backward(self, run, batch, retain=False):
        found, expected = self.finish(run, batch, retain), self.expected(batch)
        assert found.keys() == expected.keys()
        self.assert_close(found, expected)
        assert not found["y"][batch.padding].any()
        assert not found["dx"][batch.padding].any()
        return expected

    def check_training(self, batch):
        return self.check_backward(self.forward(batch), batch)

    def check(self, lengths=LENGTHS, **options):
        """Compare all that a new batch gives in training, and then in inference."""
        batch = self.batch(lengths, **options)
        expected = self.check_training(batch)
        self.assert_close(self.outputs(self.forward(batch, training=False)), expected)

    def assert_ran_on(self, backend, engine, variant):
        """The last pass took that path if the backend is CUDA. The CPU backend has only one."""
        state = self.rnn.backend_state()
        wanted = (engine, variant) if backend == "cuda" else ("numpy", "")
        assert (state.engine, state.variant) == wanted, state.reason
        assert state.reason
