"""Recorded launches, in the emulator."""

import numpy as np

from helpers.emulator import needs_compiler
from helpers.planner import Emulated
from seqwire._shared.operations.arithmetic import add

pytestmark = needs_compiler


def test_they_follow_views_and_scratch_to_other_arrays(rng):
    device = Emulated("elementwise.cu")
    x, y, other_x, other_y = rng.normal(size=(4, 6, 2))

    def call():
        device.elementwise(add, twice := device.empty((5, 2), x.dtype), x[1:], x[1:])
        device.elementwise(add, y[:0:-1], twice, x[:-1])

    repeat, first = device.record(call, [x, y]), y.copy()
    repeat([other_x, other_y])
    np.testing.assert_array_equal(other_y[:0:-1], 2 * other_x[1:] + other_x[:-1])
    np.testing.assert_array_equal(y, first)


def test_a_call_that_reads_other_memory_is_not_repeated(rng):
    device, x = Emulated("elementwise.cu"), rng.normal(size=(5, 2))
    assert device.record(lambda: device.elementwise(add, x, x, 2 * x), [x]) is None
