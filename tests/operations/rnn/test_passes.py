"""What a recurrent layer keeps, and refuses, from one pass to the next."""

import numpy as np
import pytest

import seqwire
from helpers.compare import TOLERANCE, assert_close, assert_same, refused
from helpers.recurrent import (
    CELLS,
    FAST_TOLERANCE,
    INPUT,
    LENGTHS,
    ONE_WAY,
    PATHS,
    WRITES,
    Model,
    gradients,
    present,
    ragged,
)


@pytest.fixture(params=PATHS)
def path(request):
    return request.param


@pytest.fixture
def rnn(gpu, path):
    return seqwire.Rnn(gpu, "lstm", INPUT, 100, num_layers=2, bidirectional=True, **path)


@pytest.fixture
def x(rng):
    return rng.standard_normal((6, len(LENGTHS), INPUT), np.float32)


@pytest.fixture
def dy(rng):
    return rng.standard_normal((6, len(LENGTHS), 200), np.float32)


def test_nan_stays_in_its_sequence(rnn, x, dy):
    clean = rnn.forward(x, LENGTHS, training=True)
    x[1, 2, 0] = np.nan
    run = rnn.forward(x, LENGTHS, training=True)
    assert np.isnan(run.y[:, 2].numpy()).all()
    for got, expected in [(run.y, clean.y), (run.backward(dy).x, clean.backward(dy).x)]:
        assert_close(
            np.delete(got, 2, axis=1), np.delete(expected, 2, axis=1), FAST_TOLERANCE["float32"]
        )


def test_saturated_gates_give_no_nan(rnn, x, dy):
    run = rnn.forward(1e6 * x, LENGTHS, training=True)
    assert np.abs(run.y.numpy()).max() <= 1
    assert np.isfinite(run.backward(dy).x.numpy()).all()


def test_views_serve_as_arguments_and_stay_unchanged(gpu, rnn, rng, x, dy):
    h = rng.standard_normal((4, len(LENGTHS), 100), np.float32)
    dense = rnn.forward(x, LENGTHS, h, h, training=True)
    given = {"x": x, "dy": dy, "h": h}
    views = {name: gpu.tensor(each.T[::-1])[::-1].T for name, each in given.items()}
    state = gpu.tensor(h)
    run = rnn.forward(views["x"], gpu.tensor(LENGTHS, "int32"), views["h"], state, training=True)
    got = {"y": run.y, "dx": run.backward(views["dy"], state, views["h"]).x}
    assert_same(got, {"y": dense.y, "dx": dense.backward(dy, h, h).x})
    assert_same(views | {"state": state}, given | {"state": h})


def test_new_weights_take_effect_at_once(gpu, rnn, x):
    assert rnn.forward(x).y.numpy().any()
    for parameter in rnn.parameters().values():
        parameter[...] = 0
    assert not rnn.forward(x).y.numpy().any()


def test_gradients_accumulate_until_zeroed(rnn, x, dy):
    rnn.forward(x, LENGTHS, training=True).backward(dy)
    first = gradients(rnn)
    rnn.zero_grad()
    rnn.forward(-x, training=True).backward(dy)
    second = gradients(rnn)
    rnn.zero_grad()
    for run in [rnn.forward(x, LENGTHS, training=True), rnn.forward(-x, training=True)]:
        run.backward(dy)
    for name, total in gradients(rnn).items():
        assert_close(total, first[name] + second[name], TOLERANCE["float32"], name)


def test_a_retained_pass_repeats_exactly(gpu, rnn, x, dy):
    run = rnn.forward(x, LENGTHS, training=True)
    first = vars(run.backward(dy, retain=True)) | gradients(rnn)
    rnn.zero_grad()
    assert_same(vars(run.backward(dy)) | gradients(rnn), first)
    with refused("run", "FAILED_PRECONDITION"):
        run.backward(dy).x.numpy()


def test_backward_needs_a_training_pass(rnn, x, dy):
    with refused("run", "FAILED_PRECONDITION"):
        rnn.forward(x).backward(dy).x.numpy()


@pytest.mark.parametrize("write", WRITES)
def test_backward_refuses_changed_weights(rnn, x, dy, write):
    run = rnn.forward(x, training=True)
    write(rnn)
    with refused("weight_ih_l0", "FAILED_PRECONDITION"):
        run.backward(dy).x.numpy()
    assert not any(gradient.any() for gradient in gradients(rnn).values())


def test_backward_keeps_its_own_copy_of_x_and_y(gpu, rnn, x, dy):
    expected = vars(rnn.forward(x, training=True).backward(dy)) | gradients(rnn)
    rnn.zero_grad()
    resident = gpu.tensor(x)
    run = rnn.forward(resident, training=True)
    resident[...] = run.y[...] = np.nan
    assert_same(vars(run.backward(dy)) | gradients(rnn), expected)


@pytest.mark.parametrize("cell", CELLS)
def test_several_passes_may_be_outstanding(gpu, rng, cell, path):
    model = Model(gpu, rng, cell, num_layers=2, **path)
    batches = [model.batch(lengths) for lengths in (LENGTHS, [2, 7], LENGTHS, LENGTHS[::-1])]
    runs = [model.forward(batch) for batch in batches]
    model.forward(model.batch(), training=False)
    for n in (2, 0, 3, 1):
        model.check_backward(runs[n], batches[n])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_same_input_gives_the_same_bytes(gpu, rng, cell, dtype, path):
    model = Model(gpu, rng, cell, num_layers=2, dtype=dtype, **path)
    batch = model.batch(ragged(rng, 40, 12))
    first, *later = (model.finish(model.forward(batch), batch) for _ in range(4))
    for results in later:
        assert_same(results, first)


@pytest.mark.parametrize(("cell", "dtype"), ONE_WAY.items())
def test_a_stream_in_pieces_equals_the_whole(gpu, rng, cell, dtype, path):
    # A half type rounds the states between pieces, as only the fast mode does between frames.
    dtype = "float32" if path.get("precision") == "exact" else dtype
    model = Model(gpu, rng, cell, num_layers=2, bidirectional=False, dtype=dtype, **path)
    batch = model.batch([9, 0, 4, 7, 1])
    states, pieces = batch.first, []
    for start, stop in [(0, 1), (1, 4), (4, 4), (4, 9)]:
        lengths = np.clip(batch.lengths - start, 0, stop - start)
        run = model.rnn.forward(batch.x[start:stop], lengths, **states)
        states = present(h=run.h, c=run.c)
        pieces.append(run.y)
    model.assert_close({"y": gpu.concatenate(pieces)} | states, model.expected(batch))


def test_memory_levels_off_over_many_shapes(gpu, rnn):
    def held_after(all_frames):
        for frames in all_frames:
            run = rnn.forward(np.ones((frames, 2, INPUT)), [frames, 1], training=True)
            run.backward(run.y)
            assert len(rnn.backend_state().slots) <= 4
        del run
        return gpu.info().session_bytes

    early = held_after(range(40, 35, -1))
    assert held_after([*range(35, 0, -1), *range(40, 35, -1)]) == early


@pytest.mark.parametrize(("cell", "proj_size"), [("gru", 0), ("lstm", 24)])
def test_a_loaded_layer_carries_on_as_the_saved_one(gpu, rng, tmp_path, cell, proj_size, path):
    options = {"num_layers": 2, "proj_size": proj_size, "dropout": 0.3} | path
    saved, loaded = (Model(gpu, rng, cell, **options) for _ in range(2))
    batch = saved.batch()
    loaded.forward(batch)
    seqwire.save(tmp_path / "rnn.safetensors", rnn=saved.rnn)
    seqwire.load(tmp_path / "rnn.safetensors", rnn=loaded.rnn)
    assert_same(*(model.finish(model.forward(batch), batch) for model in (loaded, saved)))
