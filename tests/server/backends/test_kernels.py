"""NVRTC compiles every kernel variant. This needs no GPU."""

import pytest

from helpers.nvrtc import compile_log
from seqwire_server.backends.cuda.sources import source, type_macros

CELLS = ["Lstm", "Gru", "Tanh", "Relu"]
WIDE = [type_macros(dtype) for dtype in ("float32", "float64")]
HALF = [type_macros(dtype) for dtype in ("float16", "bfloat16")]

CTC = [
    *(("emit", {"TEAM": team, "HELD": held}) for team, held in [(32, 4), (32, 32), (256, 20)]),
    *(("scan", {"LONG": is_long}) for is_long in (0, 1)),
    *((name, {}) for name in ("gradient", "masked", "rows", "align", "search")),
]
PORTABLE = [
    *((file, {}) for file in ("optimizers.cu", "packing.cu", "text_classes.cu")),
    ("rnn_projection.cu", type_macros("float32")),
    *(("text_search.cu", {"BLOCK": threads}) for threads in (128, 256)),
    *((file, types) for file in ("rows.cu", "weight_space.cu") for types in WIDE),
    *((f"ctc_{name}.cu", macros | types) for name, macros in CTC for types in WIDE),
    *(("pad.cu", types | {"Target": to["Store"]}) for types in WIDE + HALF for to in WIDE + HALF),
    *(("rnn_general.cu", {"Cell": cell, **types}) for cell in CELLS for types in WIDE),
]
# Cell, type, hidden size, directions, tiles, cluster, architecture: each value of each, and every
# size of a cluster.
TEAMS = [
    ("Lstm", "float16", 5, 2, 4, 1, 90),
    ("Gru", "bfloat16", 100, 1, 2, 1, 90),
    ("Tanh", "float32", 192, 2, 1, 1, 90),
    ("Relu", "float16", 256, 1, 1, 1, 90),
    ("Gru", "float32", 320, 2, 2, 1, 90),
    ("Tanh", "bfloat16", 383, 1, 4, 1, 90),
    ("Relu", "float32", 448, 2, 2, 1, 90),
    ("Lstm", "float32", 512, 2, 5, 1, 90),
    ("Lstm", "bfloat16", 1024, 1, 2, 0, 90),
    ("Lstm", "float32", 1280, 2, 1, 0, 90),
    ("Gru", "float16", 768, 2, 1, 0, 80),
    ("Tanh", "float16", 520, 1, 4, 0, 86),
    ("Relu", "float32", 100, 2, 1, 0, 120),
]


@pytest.mark.parametrize(("file", "macros"), PORTABLE, ids=str)
def test_portable_kernels_compile_cleanly(file, macros):
    """For the oldest GPU. Also for a new one if that changes the source, and once for each file."""
    text, first = source(file, **macros), next(each for name, each in PORTABLE if name == file)
    for architecture in [75, 90] if "__CUDA_ARCH__" in text or macros == first else [75]:
        assert "warning" not in compile_log(text, architecture)


@pytest.mark.parametrize("types", HALF, ids=str)
@pytest.mark.parametrize("file", ["rows.cu", "weight_space.cu", "rnn_projection.cu"])
def test_half_precision_kernels_compile_cleanly(file, types):
    assert "warning" not in compile_log(source(file, **types), 80)


@pytest.mark.parametrize("file", ["rnn_forward.cu", "rnn_backward.cu"])
@pytest.mark.parametrize("variant", TEAMS, ids=str)
def test_tensor_core_kernels_compile_cleanly(file, variant):
    cell, dtype, *sizes, architecture = variant
    macros = dict(zip(["HIDDEN", "DIRECTIONS", "TILES", "CLUSTER"], sizes, strict=True))
    macros["SLICED"] = TEAMS.index(variant) % 2
    text = source(file, Cell=cell, **type_macros(dtype), **macros)
    assert "warning" not in compile_log(text, architecture)
