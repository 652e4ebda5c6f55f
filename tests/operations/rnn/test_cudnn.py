"""The cudnn engine's caches: shape slots, CUDA graphs and the persistent algorithm."""

import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.recurrent import INPUT, LENGTHS, Model

pytestmark = pytest.mark.cuda


@pytest.fixture(
    params=[
        {"cell": "lstm", "precision": "exact"},
        {"cell": "lstm", "proj_size": 24, "dtype": "float64"},
        {"cell": "gru", "dtype": "float16"},
        {"cell": "tanh", "bidirectional": False},
    ],
    ids=str,
)
def options(request):
    return {"num_layers": 2, "engine": "cudnn"} | request.param


@pytest.fixture
def model(gpu, rng, options):
    return Model(gpu, rng, **options)


def replays(model):
    return model.rnn.backend_state().graph_replays


def test_slots_are_keyed_by_sorted_lengths_and_the_least_recently_used_goes(gpu):
    rnn = seqwire.Rnn(gpu, "gru", INPUT, 5, num_layers=2, engine="cudnn")
    a, inference, b, c, d = (3, 2, True), (3, 2, False), (4, 1, True), (5, 1, True), (6, 1, True)
    for lengths, training, counters, slots in [
        ([3, 2], True, (0, 1, 0), [a]),
        ([2, 0, 3], True, (1, 1, 0), [a]),
        ([3, 2], False, (1, 2, 0), [a, inference]),
        ([4], True, (1, 3, 0), [a, inference, b]),
        ([5], True, (1, 4, 0), [a, inference, b, c]),
        ([3, 2], True, (2, 4, 0), [inference, b, c, a]),
        ([6], True, (2, 5, 1), [b, c, a, d]),
        ([3, 2], False, (2, 6, 2), [c, a, d, inference]),
        ([3, 1], True, (2, 7, 3), [a, d, inference, a]),
    ]:
        rnn.forward(np.ones((6, len(lengths), INPUT)), lengths, training=training)
        state = rnn.backend_state()
        assert (state.slot_hits, state.slot_misses, state.slot_evictions) == counters
        assert [(slot.frames, slot.batch, slot.training) for slot in state.slots] == slots
        assert all(slot.reserve_bytes > 0 for slot in state.slots if slot.training)


def test_a_pass_outlives_its_slot(model):
    model.check_training(model.batch())
    batch = model.batch()
    run = model.forward(batch)
    for frames in range(1, 6):
        model.forward(model.batch([frames]))
    assert model.rnn.backend_state().slot_evictions == 2
    model.check_backward(run, batch)


def test_replays_take_new_inputs_weights_and_orders(model, rng):
    model.check()
    assert replays(model) == 0
    for step in range(1, 5):
        model.check(rng.permutation(LENGTHS + [0] * step), states=step != 2, spare=step % 2)
        assert replays(model) == 3 * step  # Forward, backward and inference.
        if step % 2:
            model.new_weights()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_passes_of_a_replayed_shape_may_be_outstanding(model, order):
    for _ in range(3):
        batches = model.batch(), model.batch(LENGTHS[::-1])
        runs = [model.forward(batch) for batch in batches]
        for n in order:
            model.check_backward(runs[n], batches[n])
    assert replays(model) > 0


def test_results_outlive_later_replays(model):
    batches = [model.batch() for _ in range(4)]
    runs = [model.forward(batch, training=False) for batch in batches]
    assert replays(model) == 3
    for run, batch in zip(runs, batches, strict=True):
        model.assert_close(model.outputs(run), model.expected(batch))


def test_a_replayed_pass_may_be_retained(model):
    model.check_training(model.batch())
    batch = model.batch()
    run = model.forward(batch)
    for retain in (True, True, False):
        other = model.batch()
        batch.dy, batch.last = other.dy, other.last
        model.check_backward(run, batch, retain)
        model.check_training(other)
    assert replays(model) > 0


def test_sessions_replay_in_turns(server, model, rng, options):
    with seqwire.connect(server.address) as second:
        models = model, Model(second, rng, **options)
        for _ in range(3):
            batches = [each.batch() for each in models]
            runs = [each.forward(batch) for each, batch in zip(models, batches, strict=True)]
            for each, run, batch in zip(models, runs, batches, strict=True):
                each.check_backward(run, batch)
        assert all(replays(each) > 0 for each in models)


@pytest.mark.parametrize(("cell", "hidden"), [("lstm", 100), ("gru", 256), ("tanh", 1030)])
def test_the_persistent_algorithm_runs_or_falls_back_for_good(gpu, rng, cell, hidden):
    model = Model(gpu, rng, cell, hidden, dtype="float16", engine="cudnn")
    assert model.rnn.backend_state().persistent == "unused"
    outcomes = []
    for lengths in ([4] * 8, [4] * 8, [4] * 8, [3] * 5):
        model.check(lengths)
        state = model.rnn.backend_state()
        outcomes.append((state.persistent, state.variant))
    active, failed = ("active", "persistent"), ("failed", "standard")
    assert outcomes == [active] * outcomes.count(active) + [failed] * outcomes.count(failed)
    model.check()
    model.assert_ran_on("cuda", "cudnn", "standard")


@pytest.mark.parametrize(
    ("change", "lengths"),
    [
        pytest.param({}, [3, 3, 2], id="unequal lengths"),
        pytest.param({}, [2] * 164, id="large state"),
        pytest.param({"dtype": "float32"}, [3] * 4, id="float32"),
        pytest.param({"dtype": "bfloat16"}, [3] * 4, id="bfloat16"),
        pytest.param({"precision": "exact"}, [3] * 4, id="exact"),
        pytest.param({"bias": "single"}, [3] * 4, id="single bias"),
        pytest.param({"proj_size": 24}, [3] * 4, id="projection"),
    ],
)
def test_the_persistent_algorithm_is_not_tried_elsewhere(gpu, rng, change, lengths):
    model = Model(gpu, rng, **{"dtype": "float16", "engine": "cudnn"} | change)
    model.check(lengths)
    state = model.rnn.backend_state()
    assert (state.persistent, state.variant) == ("unused", "standard")


def test_too_long_a_sequence_is_refused_but_not_its_padding(gpu, rng):
    model = Model(gpu, rng, "gru", 5, precision="exact", engine="cudnn")
    with refused("lengths[1]", "UNIMPLEMENTED", seqwire.UnsupportedError):
        model.rnn.forward(np.ones((65_536, 2, INPUT)), [3, 65_536]).h.numpy()
    model.check([3, 2], spare=65_536)
