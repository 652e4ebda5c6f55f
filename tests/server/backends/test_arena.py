"""Placing a graph's allocations."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from seqwire_server.backends.cuda.arena import ALIGNMENT, Arena


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5000))))
def test_blocks_that_exist_together_do_not_overlap(allocations):
    arena, held = Arena(), {}
    for name, size in allocations:
        block = held[name] = arena.allocate(size)
        assert block.start % ALIGNMENT == 0
        assert block.start + size <= block.end <= arena.size_bytes
        spans = sorted((each.start, each.end) for each in held.values())
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(spans))


def test_a_freed_place_is_used_again():
    arena = Arena()
    first, second = arena.allocate(1024), arena.allocate(1)
    del first
    assert (arena.allocate(1000).start, second.start, arena.size_bytes) == (0, 1024, 1536)
