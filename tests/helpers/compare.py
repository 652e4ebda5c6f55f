"""How results are compared with their oracles, and how closely."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

import seqwire

FLOATS = ["float64", "float32", "float16", "bfloat16"]
DTYPES = [*FLOATS, "int32", "int64"]

# The relative error allowed in a result, against float64 arithmetic on the same inputs.
TOLERANCE = {
    "float64": 1e-11,  # Both sides round at 1e-16, along chains of thousands of operations.
    "float32": 1e-5,  # A hundred roundings at 2**-24. One product in TF32 would exceed it.
    "float16": 2**-11 + 1e-5,  # Computed in float32, then rounded once to 11 bits,
    "bfloat16": 2**-8 + 1e-5,  # or to 8.
}


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def rounded(values, dtype):
    """The nearest values of that type, as float64, so that the oracle gets the same inputs."""
    return np.asarray(values).astype(numpy_dtype(dtype)).astype(np.float64)


def assert_close(actual, expected, tolerance, name="the result"):
    """Hold the error within `tolerance` of the whole, by norm. One bad element could hide in a
    large norm, so also hold the worst within four times that of the largest."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape, f"{name} has another shape"
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite], err_msg=name)
    error, size = np.abs(actual[finite] - expected[finite]), np.abs(expected[finite])
    for how, measure, factor in [("by norm", _norm, 1), ("at worst", _largest, 4)]:
        off, whole = measure(error), measure(size)
        if not off <= factor * tolerance * whole:
            pytest.fail(
                f"{name} is off by {off:.3g} in {whole:.3g} {how}; "
                f"the tolerance is {factor * tolerance:.3g} of that"
            )


def _norm(values):
    return np.sqrt(np.square(values).sum())


def _largest(values):
    return values.max(initial=0)


def assert_same(actual, expected):
    """Two dicts of arrays or tensors hold the same bytes under the same names."""
    assert actual.keys() == expected.keys()
    for name in expected:
        assert np.asarray(actual[name]).tobytes() == np.asarray(expected[name]).tobytes(), name


def slope(function, x, direction, step=1e-5):
    """The derivative along a direction, by central differences. Good to about 1e-7 in float64."""
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


@contextlib.contextmanager
def refused(argument, code="INVALID_ARGUMENT", kind=seqwire.InvalidArgumentError):
    """Expect an error that names the argument at fault."""
    with pytest.raises(kind) as caught:
        yield caught
    assert (caught.value.argument, caught.value.code) == (argument, code), caught.value
    assert argument in str(caught.value)
