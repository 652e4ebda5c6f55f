"""Run every kernel family on small, awkward sizes, for `make sanitize` to watch.

Each array gets an allocation of its own, so that a stray access cannot land in CuPy's pool.
"""

import contextlib
import os
from types import SimpleNamespace

import cupy
import numpy as np

from seqwire._shared.checks import Described
from seqwire._shared.operations import TABLE
from seqwire._shared.operations.matrix import activations, groups, indexed, members, products
from seqwire._shared.operations.matrix.selection import Indexes
from seqwire._shared.operations.matrix.structures import Sparse
from seqwire._shared.operations.primitives import Folded, Noise
from seqwire._shared.settings.ctc import CtcSettings
from seqwire._shared.settings.layers import DropoutSettings, EmbeddingSettings, LinearSettings
from seqwire._shared.settings.optimizers import AdamSettings, Group
from seqwire._shared.settings.rnn import RnnSettings
from seqwire._shared.settings.text import DecoderSettings, ScoreSettings, SearchSettings
from seqwire._shared.text.ngrams import Ngrams
from seqwire.errors import InvalidArgumentError
from seqwire.text import Alphabet
from seqwire_server.backends import Slot, ctc, open_backend
from seqwire_server.backends.cuda import slicing
from seqwire_server.backends.feedforward import Dropout, Embedding, Linear
from seqwire_server.backends.randomness import RandomSequence, initial_parameters
from seqwire_server.backends.rnn.model import Rnn
from seqwire_server.backends.text.decoder import TextDecoder
from seqwire_server.backends.text.language_model import NgramModel

# Cell, hidden size, type, batch, and other settings. Large batches take several tiles.
MODELS = [
    ("lstm", 5, "float16", 9, {"num_layers": 2, "dropout": 0.5}),
    ("gru", 100, "bfloat16", 9, {}),
    ("tanh", 100, "float32", 9, {}),
    ("relu", 5, "float32", 1, {}),
    ("lstm", 512, "float32", 90, {}),
    ("gru", 520, "float16", 41, {}),
    ("lstm", 1024, "float16", 3, {}),
    ("lstm", 5, "float16", 9, {"proj_size": 3}),
    ("lstm", 37, "float64", 5, {"proj_size": 11}),
    ("gru", 37, "float32", 5, {"precision": "exact"}),
]

backend, random = open_backend("cuda", 0), np.random.default_rng(0)


def allocate(size: int) -> cupy.cuda.MemoryPointer:
    """In whole words of 16 bytes, which is how the recurrent kernels read."""
    return cupy.cuda.MemoryPointer(cupy.cuda.Memory(-(-size // 16) * 16), 0)


def normal(dtype: str, *shape: int):
    return backend.convert(backend.from_host(random.standard_normal(shape)), dtype)


def train(cell: str, hidden: int, dtype: str, batch: int, options: dict) -> None:
    settings = RnnSettings(
        cell=cell, input_size=7, hidden_size=hidden, bidirectional=True, dtype=dtype, **options
    )
    rnn = Rnn(backend, settings)
    for name, values in initial_parameters(settings, 0):
        rnn.parameters[name][...] = backend.from_host(values)
    lengths = random.permutation([6, *random.choice([0, 1, 6, 6, 6, 6], batch - 1)])
    work, tape = rnn.forward(7, lengths, False, 0, RandomSequence(0))
    y = work.run(backend, normal(dtype, 7, batch, 7), None, None)[0]
    y = backend.first(y, (7, batch, 2 * settings.output_size))
    dx = rnn.backward(tape, retain=False).run(backend, y, None, None)[0][: 7 * batch]
    print(cell, hidden, dtype, rnn.report().variant, np.abs(dx.get()).max(), flush=True)


def losses(x, targets: ctc.Targets) -> np.ndarray:
    described = Described(x.shape, x.dtype.name)
    work = ctc.loss(backend, CtcSettings(), described, targets, "none", grad=True)
    return work.run(backend, x)[0].get()


def feedforward(dtype: str) -> None:
    x, described = normal(dtype, 301, 33), Described((301, 33), dtype)
    linear = Linear(backend, LinearSettings(33, 33, True, dtype, "fast"))
    linear.forward(described, 0, training=True).run(backend, x)
    linear.backward(described, 0).run(backend, x, x)
    embedding = Embedding(backend, EmbeddingSettings(300, 33, 5, dtype))
    embedding.backward(random.integers(0, 300, 301)).run(backend, x)
    y = Dropout(backend, DropoutSettings(0.5)).apply(described, 1).run(backend, x)[0]
    print("feedforward", dtype, np.abs(y.get()).max())


def others() -> None:
    for dtype in ("float16", "float64"):
        feedforward(dtype)
    for classes, counts, frames in [(29, [3, 0, 9], [40, 0, 5]), (1100, [1030, 2], [40, 7])]:
        labels = random.integers(1, classes, sum(counts))
        targets = ctc.Targets(np.array(frames), labels, np.array(counts))
        x = normal("float32", max(frames), len(frames), classes)
        print("ctc", losses(x, targets), losses(backend.convert(x, "float16"), targets))
        for dtype in ("float32", "float64"):
            masked = backend.dense(x, dtype, copy=True)
            masked[:, :, labels[-1]] = masked[:, :, labels[0]] = -1e12
            print(
                "masked",
                losses(masked, targets),
                ctc.align(backend, CtcSettings(), masked, targets)[2].get(),
            )
        print("align", ctc.align(backend, CtcSettings(), x, targets)[2].get())
        for beam in (3, 256):
            scores = ctc.decode(backend, CtcSettings(), x[:7], targets[0].clip(0, 7), beam, 1)[2]
            print("search", scores.get().ravel())
    value, gradient, *moments = (abs(normal("float32", 300, 33)) for _ in range(4))
    counts = backend.zeros((), "int64"), backend.zeros((1,), "int64")
    updater = backend.updater([Slot(value, gradient, moments)], *counts)
    groups = [Group(1, AdamSettings())]
    print(
        "adam", [updater.step(groups, [written]).run(backend)[0].get() for written in (True, False)]
    )


def words() -> None:
    """Flat scores fill the scratch, and sharp ones keep to shared memory. Then live chunks."""
    letters = [*"abcdefghijklmnopqrstuvwxyz", *map(chr, range(0x4E00, 0x4E10))]
    known = ["<s>", "</s>", *letters, *(each + "a" for each in letters)]
    size = len(known)  # Every pair of words is a bigram.
    last_words = np.tile(np.arange(size, dtype=np.int32), size + 1)
    scores, children = -random.random(len(last_words), np.float32), size * np.arange(1, size + 2)
    ngrams = Ngrams(known, 2, last_words, scores, scores[:size], children.astype(np.int32))
    model = NgramModel(backend, ngrams)
    alphabet, lengths = Alphabet(["<pad>", "|", *letters])._settings, np.array([9, 1, 2])
    for beam, spread in [(3, 1), (32, 30), (256, 1)]:
        settings = DecoderSettings(ScoreSettings(alphabet), SearchSettings(beam, lm_unit="words"))
        decoder = TextDecoder(backend, settings, model, None)
        x = spread * normal("float32", 6, len(letters) + 2).repeat(2, axis=0)
        hotwords, beams = decoder.hotwords(["ab c", "cab"]), [None] * 3
        print("words", decoder.search(x, lengths, hotwords, 2)[0].scores.ravel(), flush=True)
        for _ in range(2):
            beams = decoder.search(x, lengths, hotwords, 2, beams)[0].beams


def matrices() -> None:
    """Each access pattern, on shapes that fill no tile, and on their transposes."""
    engine = backend.primitives
    for rows, cols in [(1, 1), (67, 33), (3, 9001), (5, 70001)]:
        for orient in (lambda m: m, lambda m: m.T):
            t, a = (orient(normal("float32", rows, cols)) for _ in range(2))
            transposed, (height, width) = orient(normal("float32", cols, rows).T), t.shape
            picks = random.integers(-1, height, height)
            cells = random.integers(0, t.shape, (50 * min(height, 70), 2)).T
            sparse = Sparse.build(engine, (height,) * 2, *cells % height, np.float32(cells[0]))
            engine.map(members.blended, t, a, transposed, 0.5, 0.5)
            engine.map(members.identity, t, Noise("normal", 1), above_diagonal=True)
            engine.map(members.added, t[:1], t[:1], Folded(a), 1.0)
            engine.lines(activations.softmax_per_row, t, transposed)
            groups.group_pnorm(engine, t[:, :1], a, 2.0)
            groups.mul_rows_group_mat(engine, t, a[:, :1])
            indexed.copy_rows(engine, t, a, Indexes(picks))
            ranges = np.column_stack([picks.clip(0), picks + 1])
            ranges[-1] = -1
            indexed.add_row_ranges(engine, t, a, Indexes(ranges))
            indexed.add_to_rows(engine, a, Indexes(picks), t, 1.0)
            indexed.add_to_elements(engine, t, Indexes(picks % width), 1.0)
            products.add_smat_mat(engine, t, sparse, a, 1.0, 1.0)
            print("matrix", t.shape, engine.total("max", members.identity, t).max(), flush=True)


def call(name: str, **given: object) -> list:
    """An entry of the table, on arrays. Return its results."""
    entry, key = TABLE[name], backend.from_host(np.array(7))
    given = entry.defaults | given
    described = {
        n: [*map(describe, x)] if type(x) is list else describe(x)
        for n, _ in entry.operands
        if (x := key if n == "key" else given[n]) is not None
    }
    results = [each and backend.empty(*each) for each in entry.check(given | described)[1]]
    given |= dict(zip(entry.results, results, strict=True), key=SimpleNamespace(array=key))
    (entry.cuda or entry.definition)(given | {"device": backend.primitives})
    return results


def describe(array) -> Described:
    return Described(array.shape, array.dtype.name)


def networks(dtype: str) -> None:
    x, weight = normal(dtype, 3, 6, 9, 35), normal(dtype, 70, 3, 3, 2)
    options = {"stride": (2, 3), "padding": (1, 2), "groups": 2, "precision": "fast"}
    [y] = call("convolution", x=x, weight=weight, bias=normal(dtype, 70), **options)
    call("convolution_transposed", x=y, weight=weight, **options)
    call("convolution_weight_backward", dy=y, x=x, window=(3, 2), **options)
    y, indexes = call("max_pool", x=x, window=(3, 2), ceil=True)
    call("max_pool_backward", dy=y, indexes=indexes, size=(9, 35), window=(3, 2), ceil=True)
    call("pick_rows", x=x, rows=backend.from_host(np.arange(-2, 9, dtype=np.int32)))
    call("norms", parts=[x, weight])
    call("for_each", function="add", a=[x, weight], b=[x, weight])
    for width in (24, 21, 130):  # Fused with wide loads and with narrow ones, and in cuBLAS.
        q, k = normal(dtype, 1, 70, 2, width).swapaxes(1, 2), normal(dtype, 1, 1, 67, width)
        given = {"q": q, "k": k, "v": k, "mask": k[..., 0] > 0, "dropout": 0.1}
        y, log_sum_exp = call("attention", **given)
        dq = call("attention_backward", dy=y, log_sum_exp=log_sum_exp, swapped=True, **given)[0]
    print("networks", dtype, np.abs(dq.get()).max(), flush=True)


def operations() -> None:
    """Each operation that needs only floating tensors, on operands with any axes and strides."""
    for dtype, shape in [("float16", (3, 5, 2, 7, 7)), ("float32", (1100, 300)), ("float64", (1,))]:
        for entry in TABLE.values():
            needed = {n: each for n, each in entry.parameters.items() if n not in entry.defaults}
            floating = all(p.kind == "tensor" and dtype in p.dtypes for p in needed.values())
            if not (entry.is_plain and floating and entry.replayable is True):
                continue
            taken = {n: each for n, each in entry.operands if n in needed or each.axes == "N"}
            shapes = {n: shape[-1:] if each.axes == "N" else shape for n, each in taken.items()}
            # One may take other shapes. The fuzzer has examples of those.
            with contextlib.suppress(InvalidArgumentError):
                call(entry.name, **{n: normal(dtype, *shapes[n][::-1]).T for n in shapes})
        cupy.cuda.get_current_stream().synchronize()
        print("operations", dtype, flush=True)


if __name__ == "__main__":
    cupy.cuda.set_allocator(allocate)
    for model in MODELS:
        train(*model)
    os.environ["SEQWIRE_NO_CLUSTERS"] = "1"
    train(*MODELS[0])
    others()
    words()
    matrices()
    networks("float16")
    networks("float32")
    operations()
    slicing.SLICE_SECONDS = 2e-6
    train(*MODELS[0])
    del os.environ["SEQWIRE_NO_CLUSTERS"]
    for model in MODELS[0], MODELS[-1]:
        train(*model)
    others()
    words()
