"""The results of recurrent layers, against PyTorch in float64."""

import numpy as np
import pytest
import torch

import seqwire
from helpers.compare import assert_close
from helpers.recurrent import (
    CELLS,
    ENGINES,
    FAST_TOLERANCE,
    INPUT,
    ONE_WAY,
    PATHS,
    Batch,
    Model,
    on_cuda,
    ragged,
)

MODES = [
    pytest.param({"dtype": dtype, "precision": precision}, id=f"{dtype} {precision}")
    for dtype, precision in [
        ("float64", "fast"),
        ("float32", "exact"),
        ("float32", "fast"),
        ("float16", "exact"),
        ("float16", "fast"),
        ("bfloat16", "exact"),
        ("bfloat16", "fast"),
    ]
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("cell", CELLS)
def test_each_cell_type_and_precision(gpu, backend, rng, cell, mode, engine):
    model = Model(gpu, rng, cell, num_layers=2, engine=engine, **mode)
    model.check()
    fast = mode["precision"] == "fast" and mode["dtype"] != "float64"
    fused = "fused", "cluster" if fast else "general"
    model.assert_ran_on(backend, *(("cudnn", "standard") if engine == "cudnn" else fused))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("bias", ["single", "none"])
@pytest.mark.parametrize("cell", CELLS)
def test_bias_modes(gpu, rng, cell, bias, path):
    Model(gpu, rng, cell, bias=bias, num_layers=2, batch_first=bias == "none", **path).check()


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("num_layers", "bias"), [(1, "single"), (3, "double")])
@pytest.mark.parametrize(("cell", "dtype"), ONE_WAY.items())
def test_one_direction(gpu, rng, cell, dtype, num_layers, bias, path):
    options = {"num_layers": num_layers, "bias": bias, "dtype": dtype}
    Model(gpu, rng, cell, bidirectional=False, **options, **path).check()


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("cell", "batch_first", "batch"),
    [
        ("lstm", True, {}),
        ("gru", True, {"lengths": [3] * 4}),
        ("lstm", False, {"lengths": [3] * 4}),
        ("tanh", False, {"lengths": [1]}),
        ("lstm", False, {"lengths": [150, 31, 149]}),
        ("gru", False, {"lengths": [2, 0, 3]}),
        ("lstm", False, {"states": False}),
        ("gru", False, {"states": False}),
        ("relu", True, {"spare": 2}),
    ],
    ids=str,
)
def test_layouts_of_a_batch(gpu, rng, cell, batch_first, batch, path):
    Model(gpu, rng, cell, batch_first=batch_first, **path).check(**batch)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "options",
    [
        *MODES,
        {"bidirectional": False, "bias": "single", "proj_size": 1, "precision": "exact"},
        {"bidirectional": False, "proj_size": 7, "dtype": "float16"},
        {"batch_first": True, "bias": "none", "proj_size": 99},
    ],
    ids=str,
)
def test_projection(gpu, backend, rng, options, engine):
    model = Model(gpu, rng, num_layers=2, engine=engine, **{"proj_size": 24} | options)
    model.check()
    model.check([2, 0, 3, 1])
    model.check([1], states=False)
    fast = options.get("precision") != "exact" and options.get("dtype") != "float64"
    fused = "fused", "cluster" if fast else "general"
    model.assert_ran_on(backend, *(("cudnn", "standard") if engine == "cudnn" else fused))


# The tensor-core kernels pad the hidden size to a multiple of 64. They take 1, 2, 4 or 5 tiles of 8
# sequences: at hidden size 512, the first four batches call for one count each.
@pytest.mark.parametrize(
    ("cell", "hidden", "dtype", "bidirectional", "batches", "variant"),
    [
        ("lstm", 5, "float32", True, [1, 40], "cluster"),
        ("gru", 5, "float16", True, [9, 300], "cluster"),
        ("lstm", 256, "float32", True, [1, 40], "cluster"),
        ("gru", 320, "bfloat16", True, [9], "cluster"),
        ("relu", 320, "float16", True, [9, 300], "cluster"),
        ("lstm", 512, "float32", True, [9, 48, 96, 120, 300], "cluster"),
        ("gru", 512, "float16", True, [9, 48, 96, 120, 300], "cluster"),
        ("lstm", 520, "bfloat16", True, [9, 300], "grid"),
        ("tanh", 520, "float32", False, [1, 40], "grid"),
        ("lstm", 1024, "float32", True, [9], "grid"),
        ("gru", 1024, "float16", False, [9, 100], "grid"),
        ("relu", 1027, "float16", True, [9], "grid"),
        ("lstm", 1280, "float32", True, [17], "grid"),
        ("gru", 1290, "float32", False, [9], "general"),
    ],
    ids=str,
)
def test_sizes(gpu, backend, rng, cell, hidden, dtype, bidirectional, batches, variant):
    engine = "fused" if backend == "cuda" else "auto"
    model = Model(gpu, rng, cell, hidden, dtype=dtype, bidirectional=bidirectional, engine=engine)
    for batch in batches:
        model.check([3] * batch if batch % 24 == 0 else ragged(rng, batch, 5 if batch < 100 else 3))
        model.assert_ran_on(backend, "fused", variant)


@pytest.mark.cuda
@pytest.mark.parametrize("batch", [9, 60])
def test_a_grids_sequences_start_and_end_at_any_frame(gpu, rng, batch):
    """They also stay apart: one has NaN, and one an initial h that is far from bounded."""
    model = Model(gpu, rng, "lstm", 520, dtype="bfloat16")
    given = model.batch(ragged(rng, batch, 23))
    longest, other = np.argsort(given.lengths)[::-1][:2]
    given.first["h"][:, other] *= 4
    model.check_training(given)
    model.assert_ran_on("cuda", "fused", "grid")

    clean = model.finish(model.forward(given), given)
    given.x[1, longest, 0] = np.nan
    found = model.finish(model.forward(given), given)
    assert np.isnan(found["y"][:, longest]).any(axis=1).all()
    for name in ("y", "dx", "dh"):
        rest = (np.delete(each[name], longest, axis=1) for each in (found, clean))
        np.testing.assert_array_equal(*rest)


@pytest.mark.parametrize("engine", ["auto", on_cuda("fused"), on_cuda("cudnn")])
@pytest.mark.parametrize("mode", MODES[:2])
@pytest.mark.parametrize(
    ("cell", "hidden", "batch"),
    [("tanh", 5, 300), ("lstm", 256, 40), ("gru", 256, 9), ("relu", 520, 9)],
)
def test_sizes_in_ieee_arithmetic(gpu, rng, cell, hidden, batch, mode, engine):
    Model(gpu, rng, cell, hidden, engine=engine, **mode).check(ragged(rng, batch, 4))


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("cell", "hidden", "dtype", "batch"),
    [
        ("lstm", 100, "float16", 9),
        ("tanh", 5, "bfloat16", 9),
        ("relu", 100, "float32", 9),
        ("gru", 256, "float32", 9),
        ("gru", 256, "float32", 300),
    ],
)
def test_without_clusters(server_without_clusters, rng, cell, hidden, dtype, batch):
    with seqwire.connect(server_without_clusters.address) as gpu:
        model = Model(gpu, rng, cell, hidden, num_layers=2, dtype=dtype)
        model.check(ragged(rng, batch, 5))
        model.assert_ran_on("cuda", "fused", "grid")


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("scale", [1e-8, 1e4])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])  # float16 cannot hold such gradients.
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_gradients_need_no_loss_scaling(gpu, rng, cell, dtype, scale, path):
    model = Model(gpu, rng, cell, num_layers=2, dtype=dtype, **path)
    model.check_training(model.batch(scale=scale))


@pytest.mark.parametrize("path", PATHS)
def test_a_grus_reset_gate_scales_its_recurrent_bias(gpu, rng, path):
    model = Model(gpu, rng, "gru", **path)
    for name, parameter in model.rnn.parameters().items():
        parameter[...] = 0
        if name.startswith("bias_hh"):
            parameter[200:] = 1
    y = model.rnn.forward(np.ones((1, 1, INPUT))).y
    model.assert_close({"y": y}, {"y": np.full((1, 1, 200), 0.2310586)})  # tanh(1 / 2) / 2


@pytest.mark.parametrize(
    ("hidden", "precision", "variant"), [(5, "fast", "cluster"), on_cuda(129, "exact", "general")]
)
def test_more_frames_than_cudnn_takes(gpu, backend, rng, hidden, precision, variant):
    """A GRU forgets, so the oracle needs only the frames near the end, where dy is not zero."""
    model = Model(gpu, rng, "gru", hidden, bidirectional=False, precision=precision)
    batch, window, end = model.batch([65_600]), 400, 100
    batch.dy[:-end] = 0
    found = model.finish(model.forward(batch), batch)
    model.assert_ran_on(backend, "fused", variant)

    tail = Batch(np.array([window]), batch.x[-window:], batch.dy[-window:], {}, batch.last)
    expected = model.expected(tail)
    assert np.abs(found.pop("dh")).max() < 1e-20
    for results in (found, expected):
        results["y"], results["dx"] = results["y"][-end:], results["dx"][-window:]
    model.assert_close(found, expected)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("frames", "batch"), [(3, 2), (0, 2), (3, 0)])
@pytest.mark.parametrize(("cell", "count"), [("lstm", 2), ("gru", 1)])
def test_without_any_frame_the_states_pass_through(gpu, rng, cell, count, frames, batch, path):
    rnn = Model(gpu, rng, cell, num_layers=2, dropout=0.5, **path).rnn
    first, last = rng.standard_normal((2, count, 4, batch, 100), np.float32)
    run = rnn.forward(np.full((frames, batch, INPUT), np.nan), [0] * batch, *first, training=True)
    grads = run.backward(np.full(run.y.shape, np.nan), *last)
    np.testing.assert_array_equal([run.h, run.c][:count], first)
    np.testing.assert_array_equal([grads.h, grads.c][:count], last)
    assert not any(each.numpy().any() for each in (run.y, grads.x, *rnn.gradients().values()))


@pytest.mark.parametrize(
    ("cell", "kind", "own"),
    [
        ("lstm", torch.nn.LSTM, {}),
        ("lstm", torch.nn.LSTM, {"proj_size": 24}),
        ("gru", torch.nn.GRU, {}),
        ("tanh", torch.nn.RNN, {}),
    ],
)
def test_parameters_have_pytorchs_names_shapes_and_range(gpu, cell, kind, own):
    options = {"num_layers": 2, "bidirectional": True} | own
    state = seqwire.Rnn(gpu, cell, INPUT, 100, dtype="float16", **options).state_dict()
    expected = kind(INPUT, 100, **options).state_dict()
    assert list(state) == list(expected)
    for name, values in state.items():
        assert (values.shape, values.dtype) == (expected[name].shape, np.float32)
        assert -0.1 <= values.min() < -0.08 < 0.08 < values.max() <= 0.1


@pytest.mark.parametrize("scale", [1e-8, 1e6])
def test_relu_takes_any_range_that_float32_has(gpu, rng, scale):
    """Without biases a relu network is homogeneous, so only the range can change its error."""
    rnn = seqwire.Rnn(gpu, "relu", 7, 100, bias="none", bidirectional=True)
    peer = torch.nn.RNN(7, 100, nonlinearity="relu", bias=False, bidirectional=True).double()
    peer.load_state_dict({name: torch.tensor(each) for name, each in rnn.state_dict().items()})
    x = rng.standard_normal((6, 9, 7), np.float32)
    x[:, ::2] *= np.float32(scale)  # Each sequence keeps its own range.
    y, expected = rnn.forward(x).y.numpy(), peer(torch.tensor(x).double())[0].detach().numpy()
    for sequence in range(9):
        assert_close(y[:, sequence], expected[:, sequence], FAST_TOLERANCE["float32"])


def test_tanh_keeps_its_digits_near_zero(gpu, rng):
    rnn = seqwire.Rnn(gpu, "tanh", 7, 100, bias="none", bidirectional=True)
    x = np.float32(1e-7) * rng.standard_normal((1, 9, 7), np.float32)
    expected = x.astype(np.float64) @ rnn.state_dict()["weight_ih_l0"].T
    assert_close(rnn.forward(x).y[..., :100], expected, FAST_TOLERANCE["float32"])
