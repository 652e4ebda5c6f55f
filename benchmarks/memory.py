"""The GPU memory of recurrent layers. It runs the server's backend in this process, to watch its
allocations."""

import itertools

import numpy as np

import seqwire
from harness import header, row
from peers import backend
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.randomness import RandomSequence
from seqwire_server.backends.rnn.model import Rnn
from shapes import SHAPES, Shape

OVER_CUDNN = 1.25
GROWTH = 1.05  # From the first half of many shapes to all of them.
MIB = 2**20


def batch(shape: Shape, dtype: str) -> list:
    widths = shape.inputs, shape.directions * shape.hidden
    return [backend().zeros((shape.frames, shape.batch, width), dtype) for width in widths]


def train(rnn: Rnn, shape: Shape, x, dy) -> None:
    work, tape = rnn.forward(shape.frames, shape.lengths, False, 0, RandomSequence(0))
    y = work.run(backend(), x, None, None)
    rnn.backward(tape, retain=False).run(backend(), dy, None, None)
    del y  # A caller would hold it until now.


def peak_bytes(work) -> int:
    """The most that `work` holds at once, beyond what was held before."""
    import cupy

    pool, seen = cupy.get_default_memory_pool(), []

    class Watch(cupy.cuda.MemoryHook):
        def malloc_postprocess(self, **_) -> None:
            seen.append(pool.used_bytes())

    before = pool.used_bytes()
    with Watch():
        work()
    return max(seen) - before


def cudnn_bytes(settings: RnnSettings, shape: Shape) -> int:
    """Its work and reserve spaces, for the packed batch."""
    rnn = Rnn(backend(), RnnSettings(**vars(settings) | {"engine": "cudnn"}))
    x, _ = batch(shape, settings.dtype)
    work, _ = rnn.forward(shape.frames, shape.lengths, False, 0, RandomSequence(0))
    work.run(backend(), x, None, None)
    [slot] = rnn.report().slots
    return slot["work_bytes"] + slot["reserve_bytes"]


def run_peak(_: seqwire.Session) -> list[str]:
    header(
        "Peak memory of a pass, with its y and dx, MiB",
        *("shape", "cell", "type", "seqwire", "cuDNN", "ratio"),
    )
    missed = []
    for name, cell, dtype in itertools.product(SHAPES, ("lstm", "gru"), ("float32", "float16")):
        shape = SHAPES[name]
        settings = RnnSettings(cell=cell, dtype=dtype, **shape.options)
        arguments = Rnn(backend(), settings), shape, *batch(shape, dtype)
        ours = peak_bytes(lambda arguments=arguments: train(*arguments))
        theirs = cudnn_bytes(settings, shape) + sum(each.nbytes for each in arguments[2:])
        row(name, cell, dtype, round(ours / MIB), round(theirs / MIB), f"{ours / theirs:.2f}")
        if ours > OVER_CUDNN * theirs:
            missed.append(f"{name} {cell} {dtype}: memory")
    return missed


def run_shapes(_: seqwire.Session) -> list[str]:
    header("Device memory in use over different shapes, MiB", "engine", "after 500", "after 1,000")
    missed, runtime = [], backend().xp.cuda.runtime
    sizes = np.random.default_rng(0).permutation([*itertools.product(range(2, 42), range(8, 33))])
    for engine in ("fused", "cudnn"):
        backend().release_cache()
        rnn = Rnn(backend(), RnnSettings(input_size=256, hidden_size=256, engine=engine))
        free, used = runtime.memGetInfo()[0], []
        for half in np.split(sizes, 2):
            for frames, count in half.tolist():
                shape = Shape(frames, count, 256, 256, 1, 1)
                train(rnn, shape, *batch(shape, "float32"))
            used.append(free - runtime.memGetInfo()[0])
        row(engine, *(round(each / MIB) for each in used))
        if used[1] > GROWTH * used[0]:
            missed.append(f"{engine}: memory grows")
    return missed
