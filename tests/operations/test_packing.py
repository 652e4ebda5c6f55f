"""pick_rows, against a loop."""

import numpy as np
import pytest

from helpers.compare import numpy_dtype, refused
from helpers.definitions import Local
from helpers.emulator import needs_compiler
from helpers.planner import Emulated, Planner

ROWS = [[[4, -1, 0], [5, 0, -(2**31)]], [*range(5)] * 3, 2, []]


def check(session, rng, rows, rest, dtype):
    values = rng.integers(1, 100, (5, *rest)).astype(numpy_dtype(dtype))
    rows = np.array(rows, np.int32)
    expected = np.zeros(rows.shape + rest)
    for place, row in np.ndenumerate(rows):
        expected[place] = values[row] if 0 <= row < len(values) else 0
    found = session.ops.pick_rows(session.tensor(values.T, dtype).T, rows)
    assert (found.shape, str(found.dtype)) == (expected.shape, dtype)
    np.testing.assert_array_equal(np.asarray(found), expected)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "uint8"])
@pytest.mark.parametrize("rest", [(), (2, 40), (0,)])
@pytest.mark.parametrize("rows", ROWS, ids=str)
def test_results(gpu, rng, rows, rest, dtype):
    check(gpu, rng, rows, rest, dtype)


@needs_compiler
@pytest.mark.parametrize("width", [1, 70, 132, 1040])
def test_the_kernel_in_words_of_each_size(rng, width):
    for rows in ROWS:
        check(Local(Emulated()), rng, rows, (width,), "uint8")


def test_its_kernel_compiles():
    Local(device := Planner()).pick_rows(np.ones(3), np.zeros(2, np.int32))
    assert device.sources
    device.assert_all_compile(75)


def test_refusals(gpu):
    with refused("x.shape"):
        gpu.ops.pick_rows(gpu.zeros(()), gpu.zeros((1,), "int32"))
    with refused("rows.dtype"):
        gpu.ops.pick_rows(gpu.zeros((1,)), gpu.zeros((1,)))
