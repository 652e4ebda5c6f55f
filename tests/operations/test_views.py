"""Views against NumPy's, as properties."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

from helpers.compare import DTYPES, refused

SHAPES = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6) | array_shapes(
    min_dims=2, max_dims=3, min_side=2, max_side=6
)


def numbered(gpu, shape):
    array = np.arange(math.prod(shape), dtype=np.float32).reshape(shape)
    return array, gpu.tensor(array)


def draw_view(data, array, tensor):
    """Index and permute both alike, once or twice."""
    for _ in range(data.draw(st.integers(1, 2))):
        key = data.draw(basic_indices(array.shape, max_dims=4, allow_newaxis=True))
        parts = key if isinstance(key, tuple) else (key,)
        array = array[parts if ... in parts else (*parts, ...)]  # A view even if it has no axes.
        order = data.draw(st.permutations(range(array.ndim)))
        array, tensor = array.transpose(order), tensor[key].permute(order)
    return array, tensor


@given(SHAPES, st.data())
def test_views_read_and_write_what_numpys_do(gpu, shape, data):
    array, tensor = numbered(gpu, shape)
    expected, view = draw_view(data, array, tensor)
    assert view.shape == expected.shape
    np.testing.assert_array_equal(view.numpy(), expected, strict=True)
    view[...] = expected[...] = -1 - expected
    np.testing.assert_array_equal(tensor.numpy(), array)


@settings(max_examples=200)
@given(SHAPES, st.data())
def test_reshape_is_a_view_exactly_where_numpys_is(gpu, shape, data):
    expected, view = draw_view(data, *numbered(gpu, shape))
    sizes, left = [], expected.size
    for _ in range(data.draw(st.integers(0, 3))):
        sizes.append(data.draw(st.sampled_from([n for n in range(1, 37) if left % n == 0])))
        left //= sizes[-1]
    reshaped = expected.reshape(*sizes, -1)
    if expected.size == 0 or np.shares_memory(reshaped, expected):
        np.testing.assert_array_equal(view.reshape(*sizes, -1).numpy(), reshaped, strict=True)
    else:
        with refused("shape"):
            view.reshape(*sizes, -1)
        np.testing.assert_array_equal(view.contiguous().reshape(*sizes, -1).numpy(), reshaped)


@pytest.mark.parametrize("dtype", DTYPES)
def test_negative_strides_in_each_type(gpu, dtype):
    array = np.arange(24).reshape(4, 6)
    tensor = gpu.tensor(array, dtype)
    tensor[::-2, 4:0:-1] = array[::-2, 4:0:-1] = [40, 50, 60, 70]
    np.testing.assert_array_equal(tensor[::-1, ::-2].T.numpy(), array[::-1, ::-2].T)


@pytest.mark.parametrize(
    ("target", "source"),
    [
        pytest.param(np.s_[1:], lambda a: a[:-1], id="shifted"),
        pytest.param(np.s_[:], lambda a: a[::-1], id="reversed"),
        pytest.param(np.s_[:], lambda a: a.T, id="transposed"),
        pytest.param(np.s_[:], lambda a: a[:, 7], id="broadcast"),
    ],
)
def test_a_source_may_overlap_its_target(gpu, target, source):
    array, tensor = numbered(gpu, (600, 600))
    array[target], tensor[target] = source(array).copy(), source(tensor)
    assert np.array_equal(tensor.numpy(), array)
