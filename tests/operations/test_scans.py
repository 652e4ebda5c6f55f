"""Running sums and the like, and the kernel that also combines the values of `put`."""

import numpy as np
import pytest
import torch

from helpers import emulator
from helpers.compare import TOLERANCE, assert_close, refused
from helpers.entries import drawn, exact, placed, run_as_on_a_gpu, values_of
from seqwire._shared.checks import FLOATS, NUMBERS
from seqwire_server.backends.cpu.primitives import CpuPrimitives

ORACLES = {
    "sum": torch.cumsum,
    "prod": torch.cumprod,
    "max": lambda x, axis: x.cummax(axis).values,
    "min": lambda x, axis: x.cummin(axis).values,
    "logsumexp": torch.logcumsumexp,
}


@pytest.mark.parametrize("dtype", NUMBERS)
def test_scans(gpu, rng, dtype):
    for shape, axis in [((7,), 0), ((3, 6, 4), -2), ((2, 5), -1), ((0, 3), 1), ((3, 0), 1)]:
        truth = exact(array := drawn(rng, shape, dtype))
        for x in placed(gpu, array):
            for combine in [*ORACLES][: 4 + (dtype in FLOATS)]:
                found = gpu.ops.scan(x, axis, combine)
                assert found.dtype == dtype
                assert_close(
                    values_of(found), ORACLES[combine](truth, axis), TOLERANCE.get(dtype, 0)
                )


def test_a_long_sum_does_not_drift(gpu):
    found = gpu.ops.scan(gpu.tensor(np.full(300_000, 0.1), "float32"))
    assert_close(found, np.arange(1, 300_001) * float(np.float32(0.1)), 2**-24)


def test_bad_arguments(gpu):
    with refused("x.dtype"):
        gpu.ops.scan([1, 2], combine="logsumexp")
    with refused("axis"):
        gpu.ops.scan([1, 2], 1)


@pytest.fixture(scope="module")
def emulated():
    kernel, device = emulator.load("rows").kernel, CpuPrimitives()  # It imports the compiler's.
    device.launch = lambda file, name, like, blocks, threads, *arguments: kernel(
        file, name, like.dtype
    )((blocks,), (threads,), arguments)
    return device


@emulator.needs_compiler
@pytest.mark.parametrize("length", [1, 2, 63, 64, 65, 127, 128, 130, 4096, 4161, 8192, 12345])
def test_the_kernel_scans(emulated, rng, length):
    x = 1 + rng.normal(0, 1e-2, (2, length, 2))
    x[0, : length // 2, 0], x[0, length // 2, 1] = -np.inf, np.nan
    for combine, oracle in ORACLES.items():
        [found] = run_as_on_a_gpu(emulated, "scan", x=x, axis=1, combine=combine)
        np.testing.assert_allclose(found, oracle(exact(x), 1), rtol=TOLERANCE["float64"])


@emulator.needs_compiler
@pytest.mark.parametrize("places", [1, 2, 100, 10000])
def test_the_kernel_sums_runs_of_equal_indexes(emulated, rng, places):
    index, values = rng.integers(0, places, 13000), rng.integers(-(2**40), 2**40, (2, 13000, 2))
    target, expected = np.ones((2, 2, places, 2), np.int64)
    np.add.at(expected, np.s_[:, index], values)
    given = {"target": target, "indexes": [index], "values": values}
    run_as_on_a_gpu(emulated, "put", **given, axis=1, combine="sum")
    np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "int32"])
def test_its_kernels_compile(rng, dtype):
    from helpers.planner import Planner

    run_as_on_a_gpu(device := Planner(), "scan", x=drawn(rng, (2, 200), dtype))
    device.assert_all_compile(75)
