"""The memory of CUDA graphs."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from seqwire_server.backends import open_backend


def used_bytes():
    """Before a capture, while its graph exists, and after that."""
    backend = open_backend("cuda", 0)
    pool, total = backend.xp.get_default_memory_pool(), backend.zeros((1,), "float32")

    def work():
        for size in 1 << 20, 1 << 10:  # The second takes a part of the first's memory.
            backend.xp.add(total, backend.xp.ones(size, "float32")[:1], out=total)

    work()
    gc.collect()
    before, replay = pool.used_bytes(), backend.capture(work)
    replay.run()
    assert total.item() == 4
    meanwhile = pool.used_bytes()
    del replay
    return before, meanwhile, pool.used_bytes()


@pytest.mark.cuda
def test_its_scratch_stays_with_a_graph_and_goes_with_it():
    with ThreadPoolExecutor(1) as thread:  # A backend keeps that thread's CUDA stream.
        before, meanwhile, after = thread.submit(used_bytes).result()
    assert meanwhile >= before + (4 << 20)
    assert after == before
