"""What a recurrent layer's settings allow, which engine they lead to, and what it reports."""

import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.recurrent import INPUT, WRITES, Model, on_cuda


@pytest.mark.parametrize("cell", ["gru", "tanh", "relu"])
def test_only_an_lstm_has_c(gpu, cell):
    rnn = seqwire.Rnn(gpu, cell, INPUT, 5, precision="exact")
    x, state = np.ones((3, 2, INPUT)), np.ones((1, 2, 5))
    with refused("c"):
        rnn.forward(x, c=state)
    run = rnn.forward(x, training=True)
    with refused("dc"):
        run.backward(run.y, dc=state)
    grads = run.backward(run.y)
    assert (run.c, grads.c) == (None, None)
    assert grads.h.numpy().shape == state.shape


@pytest.mark.parametrize(
    ("cell", "proj_size"),
    [("lstm", -1), ("lstm", 5), ("lstm", 6), ("lstm", 2.5), ("gru", 2), ("tanh", 2), ("relu", 2)],
)
def test_only_an_lstm_projects_and_to_a_smaller_size(gpu, cell, proj_size):
    with refused("proj_size"):
        seqwire.Rnn(gpu, cell, INPUT, 5, proj_size=proj_size)


@pytest.mark.parametrize(("state", "size"), [("h", 5), ("c", 2)])
def test_a_projection_shrinks_h_but_not_c(gpu, state, size):
    rnn = seqwire.Rnn(gpu, "lstm", INPUT, 5, proj_size=2)
    with refused(f"{state}.shape"):
        rnn.forward(np.ones((3, 4, INPUT)), **{state: np.ones((1, 4, size))})


@pytest.mark.parametrize("engine", ["fused", "cudnn"])
def test_an_engine_that_is_asked_for_runs_or_refuses(gpu, backend, engine):
    rnn = seqwire.Rnn(gpu, "lstm", INPUT, 100, bidirectional=True, engine=engine)
    if backend == "cuda":
        assert rnn.backend_state().engine == engine
    else:
        with refused("engine", "UNIMPLEMENTED", seqwire.UnsupportedError):
            gpu.sync()


@pytest.mark.parametrize(
    ("options", "engine", "variant"),
    [
        ({"hidden": 100}, "fused", "cluster"),
        ({"hidden": 520, "cell": "tanh", "bidirectional": False}, "fused", "grid"),
        ({"hidden": 1290, "cell": "tanh", "bidirectional": False}, "cudnn", "standard"),
        ({"hidden": 256, "precision": "exact"}, "fused", "general"),
        ({"hidden": 257, "precision": "exact"}, "cudnn", "standard"),
        ({"hidden": 256, "dtype": "float64"}, "fused", "general"),
        ({"hidden": 257, "dtype": "float64"}, "cudnn", "standard"),
        ({"hidden": 100, "proj_size": 24}, "fused", "cluster"),
        ({"hidden": 520, "proj_size": 130, "dtype": "bfloat16"}, "fused", "grid"),
        ({"hidden": 257, "proj_size": 24, "precision": "exact"}, "cudnn", "standard"),
        on_cuda({"hidden": 257, "precision": "exact", "engine": "fused"}, "fused", "general"),
    ],
    ids=str,
)
def test_the_choice_of_engine(gpu, backend, rng, options, engine, variant):
    model = Model(gpu, rng, **options)
    model.check()
    model.assert_ran_on(backend, engine, variant)


def test_the_state_describes_the_layer(gpu):
    rnn = seqwire.Rnn(gpu, "lstm", INPUT, 5, proj_size=2, bias="single", dtype="float64")
    state = rnn.backend_state()
    assert (state.input_size, state.hidden_size, state.proj_size) == (INPUT, 5, 2)
    assert (state.dtype, state.bias, state.layout) == ("float64", "single", "packed")
    assert (state.persistent, state.slots, state.graph_replays) == ("unused", (), 0)
    assert (state.slot_hits, state.slot_misses, state.slot_evictions) == (0, 0, 0)


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(
    ("engine", "dtype", "copies"),
    [
        ("auto", "float32", False),
        on_cuda("fused", "float16", True),
        on_cuda("fused", "bfloat16", True),
        on_cuda("cudnn", "float32", True),
        on_cuda("cudnn", "float16", True),
    ],
)
def test_weights_are_repacked_once_after_a_write(gpu, rng, engine, dtype, copies, write):
    model = Model(gpu, rng, num_layers=2, dtype=dtype, engine=engine)
    for count in (1, 2):
        model.check()
        model.check([2, 3])
        state = model.rnn.backend_state()
        assert (state.repacks, state.weight_space_bytes > 0) == (count * copies, copies)
        model.rnn.zero_grad()
        write(model.rnn)
        assert model.rnn.backend_state().repacks == state.repacks
