"""Reading and writing by indexes, against NumPy and loops."""

import numpy as np
import pytest

from helpers.compare import TOLERANCE, assert_close, refused
from helpers.entries import drawn, exact, placed, run_as_on_a_gpu, values_of
from seqwire._shared.checks import DTYPES
from seqwire_server.backends.cpu.primitives import CpuPrimitives

COMBINES = {
    "replace": lambda old, new: new,
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
# An axis of (4, 5, 6), and the shape of each index from there on.
SELECTIONS = [(0, [(7,)]), (1, [(2, 1), (9,)]), (-1, [(2, 3)]), (1, [()]), (0, [(0,), (1,)])]


def selection(rng, axis, shapes):
    indexes = [np.asarray(rng.integers(-4, 4, shape)) for shape in shapes]
    return indexes, (*[slice(None)] * (axis % 3), *indexes)


def written(target, places, values, combine):
    """One element after another."""
    flat, positions = exact(target).numpy().ravel(), np.arange(target.size).reshape(target.shape)
    positions = positions[places]
    for at, value in zip(positions.flat, np.broadcast_to(exact(values), positions.shape).flat):  # noqa: B905
        flat[at] = COMBINES[combine](flat[at], value)
    return flat.reshape(target.shape)


def assert_written(target, expected):
    if target.dtype in TOLERANCE:
        assert_close(values_of(target), expected, TOLERANCE[target.dtype])
    else:
        np.testing.assert_array_equal(target, expected.astype(target.dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_reading(gpu, rng, dtype):
    truth = exact(array := drawn(rng, (4, 5, 6), dtype)).numpy()
    for x in placed(gpu, array):
        for axis, shapes in SELECTIONS:
            indexes, places = selection(rng, axis, shapes)
            found = gpu.ops.take(x, indexes, axis, from_end=True)
            np.testing.assert_array_equal(values_of(found), truth[places], strict=True)
        for index in placed(gpu, array_index := rng.integers(0, 5, (3, 8, 6), np.int32)):
            expected = np.take_along_axis(truth[:3], array_index, 1)
            np.testing.assert_array_equal(values_of(gpu.ops.gather(x, index, -2)), expected)
        np.testing.assert_array_equal(values_of(gpu.ops.flip(x, [0, -1])), truth[::-1, :, ::-1])


@pytest.mark.parametrize("combine", COMBINES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "int32", "bool", "uint8"])
def test_writing(gpu, rng, dtype, combine):
    array = drawn(rng, (4, 5, 6), dtype)
    for axis, shapes in SELECTIONS:
        indexes, places = selection(rng, axis, shapes)
        for shape in [array[places].shape, array[places].shape[-1:], ()]:
            values = drawn(rng, shape, dtype)
            for target, source in zip(placed(gpu, array), placed(gpu, values), strict=False):
                gpu.ops.put(target, indexes, source, axis, combine, from_end=True)
                assert_written(target, written(array, places, values, combine))
    index, values = rng.integers(0, 5, (3, 8, 6)), drawn(rng, (3, 8, 6), dtype)
    places = np.arange(3)[:, None, None], index, np.arange(6)
    for target in placed(gpu, array):
        gpu.ops.scatter(target, index, gpu.tensor(values, dtype), 1, combine)
        assert_written(target, written(array, places, values, combine))


def test_many_values_for_one_place_add_up_in_single_precision(gpu):
    target = gpu.zeros((3, 2), "bfloat16")
    gpu.ops.put(target, [np.arange(8192) % 2], 1, combine="sum")
    np.testing.assert_array_equal(values_of(target), [[4096] * 2, [4096] * 2, [0, 0]])


def test_operands_that_lie_in_the_target_are_read_as_they_were(gpu):
    gpu.ops.scatter(x := gpu.tensor([1, 2, 0]), x, x)
    np.testing.assert_array_equal(x, [0, 1, 2])
    gpu.ops.put(x := gpu.tensor([1, 2, 0]), [x], 10**9)
    np.testing.assert_array_equal(x, [10**9] * 3)


def test_nonzero(gpu, rng):
    places = np.argwhere(array := drawn(rng, (3, 4, 5), "bool"))
    for mask in placed(gpu, array):
        np.testing.assert_array_equal(gpu.ops.nonzero(mask, 3), places[:3])
        np.testing.assert_array_equal(gpu.ops.nonzero(mask, len(places) + 1), [*places, [-1] * 3])
    np.testing.assert_array_equal(gpu.ops.nonzero(mask[:0], 1), [[-1] * 3])
    assert gpu.ops.nonzero(True, 1).shape == (1, 0)


@pytest.mark.parametrize("count", [3, 70001], ids=["checked on the host", "on the device"])
@pytest.mark.parametrize(("bad", "from_end"), [(3, False), (-1, False), (-4, True), (2**40, True)])
def test_a_bad_index_is_refused_and_nothing_is_written(gpu, count, bad, from_end):
    x, index = gpu.zeros(3), gpu.tensor([0] * (count - 1) + [bad])
    for argument, call in [
        ("indexes[0]", lambda: gpu.ops.take(x, [index], from_end=from_end)),
        ("indexes[0]", lambda: gpu.ops.put(x, [index], 1, from_end=from_end)),
        ("index", lambda: gpu.ops.gather(x, index, from_end=from_end)),
        ("index", lambda: gpu.ops.scatter(x, index, 1, combine="sum", from_end=from_end)),
    ]:
        with refused(argument) as caught:
            (call(), gpu.sync())
        assert str(bad) in str(caught.value)
    np.testing.assert_array_equal(x, [0, 0, 0])


def test_an_index_is_checked_again_after_a_write(gpu):
    x, index = gpu.zeros(3), gpu.tensor([2])
    gpu.ops.take(x, [index]).numpy()
    gpu.ops.add(index, 1, out=index)
    with refused("indexes[0]"):
        gpu.ops.take(x, [index]).numpy()


def test_a_program_follows_its_indexes(gpu):
    x, index = gpu.tensor([5.0, 6, 7]), gpu.tensor([0])
    with gpu.record() as step:
        found = gpu.ops.take(x, [index])
    for place in [0, 1, 2, 1]:
        index.copy_from([place])
        step.run()
        assert found.item() == 5 + place


def test_a_requirement_fails_at_the_next_read(gpu):
    gpu.ops.require([True, True])
    gpu.ops.require(gpu.zeros(0, "bool"))
    gpu.sync()
    gpu.ops.require([True, False], "sorted lengths")
    with refused("condition") as caught:
        gpu.sync()
    assert caught.value.expected == "sorted lengths"


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("len(indexes)", lambda ops, x: ops.take(x, [[0], [0]], 1)),
        ("len(indexes)", lambda ops, x: ops.take(x, [])),
        ("indexes[1].shape", lambda ops, x: ops.take(x, [[0, 1], [0, 1, 2]])),
        ("indexes[0].dtype", lambda ops, x: ops.take(x, [x])),
        ("indexes[0]", lambda ops, x: ops.take(x[:0], [[0]]).numpy()),
        ("axis", lambda ops, x: ops.gather(x[0, 0], 0)),
        ("index.shape", lambda ops, x: ops.gather(x, [0])),
        ("index.shape", lambda ops, x: ops.scatter(x, [[0] * 4], 1)),
        ("values.shape", lambda ops, x: ops.put(x, [[0]], [1, 2])),
        ("values.dtype", lambda ops, x: ops.put(x, [[0]], x[0].astype("int32"))),
        ("combine", lambda ops, x: ops.put(x, [[0]], 1, combine="mean")),
        ("axes", lambda ops, x: ops.flip(x, [1, -1])),
        ("count", lambda ops, x: ops.nonzero([True], -1)),
        ("expected", lambda ops, x: ops.require([True], 3)),
    ],
)
def test_bad_arguments(gpu, argument, call):
    with refused(argument):
        call(gpu.ops, gpu.zeros((2, 3)))


@pytest.mark.parametrize("dtype", ["float16", "float64", "bool"])
def test_their_kernels_compile(rng, dtype):
    from helpers.planner import Planner

    class Computing(Planner):
        """Later steps index with what earlier ones have computed."""

        def elementwise(self, *given):
            super().elementwise(*given)
            CpuPrimitives().elementwise(*given)

    device, x, index = Computing(), drawn(rng, (4, 3), dtype), rng.integers(0, 3, (4, 3))
    for combine in [*COMBINES][1:]:
        run_as_on_a_gpu(device, "scatter", target=x, index=index, values=x, combine=combine)
    run_as_on_a_gpu(device, "nonzero", mask=index > 0, count=5)
    assert any("scan_groups" in text for text in device.sources)
    device.assert_all_compile(75)
