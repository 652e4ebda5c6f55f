"""Dropout between recurrent layers."""

import numpy as np
import pytest

import seqwire
from helpers.compare import slope
from helpers.processes import Server
from helpers.recurrent import ENGINES, PATHS, Model


@pytest.fixture(scope="module")
def cpu_server():
    with Server("--listen", "127.0.0.1:0", "--backend", "cpu") as running:
        yield running


@pytest.mark.parametrize("path", PATHS)
def test_it_follows_the_seed_and_differs_between_steps(gpu, rng, path):
    model = Model(gpu, rng, num_layers=2, dropout=0.5, **path)
    batch = model.batch()

    def two_steps(seed):
        gpu.seed(seed)
        return [model.forward(batch).y.numpy().tobytes() for _ in range(2)]

    assert two_steps(1) == two_steps(1)
    assert len({*two_steps(1), *two_steps(2)}) == 4


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("cell", "dtype"), [("lstm", "float32"), ("gru", "float16")])
def test_masks_are_the_same_on_every_engine_and_backend(gpu, cpu_server, cell, dtype, path):
    with seqwire.connect(cpu_server.address) as cpu:
        options = {"cell": cell, "num_layers": 3, "dropout": 0.4}
        model = Model(gpu, np.random.default_rng(0), dtype=dtype, **options, **path)
        reference = Model(cpu, np.random.default_rng(0), dtype="float64", **options)
        gpu.seed(1)
        cpu.seed(1)
        for _ in range(3):
            batch = model.batch()
            model.assert_close(*(m.finish(m.forward(batch), batch) for m in (model, reference)))
        states = [each.rnn.backend_state().dropout_state for each in (model, reference)]
        assert states[0] == states[1]


@pytest.mark.parametrize("path", PATHS)
def test_it_acts_only_between_layers_in_training(gpu, rng, path):
    Model(gpu, rng, dropout=0.5, **path).check()
    model = Model(gpu, rng, num_layers=2, dropout=0.5, **path)
    batch = model.batch()
    model.assert_close(model.outputs(model.forward(batch, training=False)), model.expected(batch))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("cell", "proj_size"), [("lstm", 0), ("lstm", 3), ("gru", 0)])
def test_gradients_match_finite_differences(gpu, rng, cell, proj_size, engine):
    options = {"num_layers": 3, "dropout": 0.4, "dtype": "float64", "engine": engine}
    model = Model(gpu, rng, cell, 5, proj_size=proj_size, **options)
    batch = model.batch(states=False)
    point = model.rnn.state_dict() | {"x": batch.x}

    def forward(x, **weights):
        model.rnn.load_state_dict(weights)
        gpu.seed(1)
        return model.rnn.forward(x, batch.lengths, training=True)

    found = model.finish(forward(**point), batch)
    found["x"] = found.pop("dx")
    for name in ["x", "weight_hh_l0_reverse", "weight_ih_l1", "bias_hh_l2"]:

        def loss(values, name=name):
            return np.vdot(forward(**point | {name: values}).y.numpy(), np.nan_to_num(batch.dy))

        direction = rng.standard_normal(point[name].shape)
        expected = slope(loss, point[name], direction)
        assert np.vdot(found[name], direction) == pytest.approx(expected, rel=1e-6), name
