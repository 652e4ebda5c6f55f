"""Sorting and searching, against PyTorch."""

import numpy as np
import pytest
import torch

from helpers.compare import refused
from helpers.entries import drawn, exact, placed, run_as_on_a_gpu, values_of
from seqwire._shared.checks import DTYPES, FLOATS


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_sorting_is_stable(gpu, rng, dtype, descending):
    array = drawn(rng, (3, 40, 2), dtype)
    if dtype in FLOATS:
        array[0, :8, 0] = [np.nan, 0.0, -0.0, np.inf, 0.0, np.nan, -np.inf, 1]
    for axis, count in [(1, None), (-2, 5), (-1, None), (0, 0)]:
        expected = exact(array).sort(stable=True, dim=axis, descending=descending)
        for x in placed(gpu, array):
            found = gpu.ops.sort(x, axis, descending, count)
            assert [each.dtype for each in found] == [dtype, "int64"]
            for ours, theirs in zip(found, expected, strict=True):
                theirs = theirs if count is None else theirs.narrow(axis, 0, count)
                np.testing.assert_array_equal(values_of(ours), theirs.numpy(), strict=True)


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_searching(gpu, rng, dtype, right):
    array = drawn(rng, (5, 6), dtype)
    for length in [0, 1, 9]:
        chosen = array.ravel()[:length]
        boundaries = chosen[exact(chosen).argsort().numpy()]
        expected = torch.searchsorted(exact(boundaries), exact(array), right=right)
        for given in zip(placed(gpu, boundaries), placed(gpu, array), strict=True):
            np.testing.assert_array_equal(gpu.ops.search_sorted(*given, right), expected)


def test_nothing_to_sort_or_to_find(gpu):
    assert gpu.ops.sort(gpu.zeros((2, 0)))[1].shape == (2, 0)
    assert gpu.ops.search_sorted([1.0], gpu.zeros((2, 0))).shape == (2, 0)


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("count", lambda ops, x: ops.sort(x, count=4)),
        ("count", lambda ops, x: ops.sort(x, count=-1)),
        ("axis", lambda ops, x: ops.sort(x[0, 0])),
        ("boundaries.shape", lambda ops, x: ops.search_sorted(x, x)),
        ("values.dtype", lambda ops, x: ops.search_sorted(x[0], x.astype("int32"))),
    ],
)
def test_bad_arguments(gpu, argument, call):
    with refused(argument):
        call(gpu.ops, gpu.zeros((2, 3)))


def test_its_kernels_compile(rng):
    from helpers.planner import Planner

    device = Planner()
    for dtype in ["bfloat16", "bool"]:
        run_as_on_a_gpu(device, "sort", x=drawn(rng, (3, 4), dtype))
    device.assert_all_compile(75)
