"""Random numbers and dropout, against SplitMix64 as `randomness` defines it."""

import numpy as np
import pytest

from helpers.compare import FLOATS, TOLERANCE, assert_close, refused
from helpers.entries import drawn, exact, placed, run_as_on_a_gpu, values_of
from seqwire_server.backends import randomness

SHAPE = (3, 11111)  # More than the CPU draws at once.


def bits(key):
    return randomness.numbers(key % 2**64, np.prod(SHAPE)).reshape(SHAPE)


@pytest.mark.parametrize("key", [0, 2**47 + 5, -3])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_key_gives_the_same_numbers_on_every_backend(gpu, dtype, key):
    uniform = randomness.uniform(bits(key), np.dtype(dtype))
    np.testing.assert_array_equal(gpu.ops.random(SHAPE, key, dtype=dtype), uniform, strict=True)
    normal = gpu.ops.random(SHAPE, key, "normal", dtype)
    assert_close(normal, randomness.normal(bits(key)), TOLERANCE[dtype])


@pytest.mark.parametrize("p", [0, 0.3, 1])
@pytest.mark.parametrize("dtype", FLOATS)
def test_dropout_and_its_gradient(gpu, rng, dtype, p):
    array, kept = drawn(rng, SHAPE, dtype), randomness.uniform(bits(7), np.dtype("f4")) >= p
    scale = 1 / (1 - p) if p < 1 else 0
    for x in placed(gpu, array):
        y, mask = gpu.ops.dropout(x, 7, p)
        np.testing.assert_array_equal(mask, kept, strict=True)
        for found in [y, gpu.ops.dropout_backward(x, mask, scale)]:
            assert found.dtype == dtype
            assert_close(values_of(found), exact(array).numpy() * kept * scale, TOLERANCE[dtype])


def test_a_program_follows_a_resident_key(gpu):
    key = gpu.tensor(0)
    with gpu.record() as step:
        numbers = gpu.ops.random([4], key)
    for value in range(4):
        key.copy_from(value)
        step.run()
        np.testing.assert_array_equal(numbers, gpu.ops.random([4], value))


def test_shapes_without_elements_or_axes(gpu):
    assert gpu.ops.random([2, 0], 1).numpy().shape == (2, 0)
    assert 0 <= gpu.ops.random([], 1).item() < 1
    assert gpu.ops.dropout(gpu.zeros((0, 2)), 1)[1].numpy().shape == (0, 2)
    assert gpu.ops.dropout(gpu.tensor(3.0), 1, 0)[0].item() == 3


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("shape", lambda ops: ops.random([-1], 0)),
        ("key.shape", lambda ops: ops.random([2], [0, 1])),
        ("key.dtype", lambda ops: ops.random([2], 0.5)),
        ("dtype", lambda ops: ops.random([2], 0, dtype="float16")),
        ("p", lambda ops: ops.dropout([1.0], 0, 1.5)),
    ],
)
def test_bad_arguments(gpu, argument, call):
    with refused(argument):
        call(gpu.ops)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_their_kernels_compile(rng, dtype):
    from helpers.planner import Planner

    device, x, key = Planner(), drawn(rng, (3, 4), dtype), np.array(1)
    run_as_on_a_gpu(device, "dropout", x=x, key=key)
    run_as_on_a_gpu(device, "dropout_backward", dy=x, mask=x > 0, scale=x)
    if dtype != "bfloat16":
        run_as_on_a_gpu(device, "random", shape=(3, 4), key=key, dtype=dtype)
    device.assert_all_compile(75)
