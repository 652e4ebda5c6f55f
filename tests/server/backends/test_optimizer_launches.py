"""The launches of an optimiser's step on a GPU, recorded with NumPy in the place of CuPy."""

import importlib.util
import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from seqwire._shared.settings.optimizers import AdamSettings, Group, SgdSettings
from seqwire_server.backends.interface import Slot

CUDA = "seqwire_server.backends.cuda"


class OnDevice(np.ndarray):
    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)


@pytest.fixture
def step(monkeypatch):
    """Gives the launches for slots of some sizes: each a name, blocks, threads and arguments."""
    launches = []
    compiler = SimpleNamespace(
        kernel=lambda _, name: lambda *given: launches.append((name, *given))
    )
    monkeypatch.setitem(sys.modules, "cupy", np)
    monkeypatch.setitem(sys.modules, f"{CUDA}.compiler", compiler)
    spec = importlib.util.find_spec(f"{CUDA}.optimizers")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    def run(sizes, groups, written=None):
        arrays = [np.zeros((4, size), np.float32).view(OnDevice) for size in sizes]
        slots = [Slot(value, gradient, moments) for value, gradient, *moments in arrays]
        backend = SimpleNamespace(from_host=np.asarray)
        updater = module.CudaUpdater(backend, slots, "steps", "skipped")
        updater.step(groups, written or [True] * len(sizes)).run(backend)
        return launches

    return run


def is_same_memory(a, b):
    return (a.ctypes.data, a.shape, a.strides) == (b.ctypes.data, b.shape, b.strides)


@pytest.mark.parametrize(
    ("settings", "scalars"),
    [
        (AdamSettings(0.1, 0.2, True, 5.0), (0.1, 0.2, 1, 5.0, 0.9, 0.999, 1e-8)),
        (SgdSettings(0.1, momentum=0.9), (0.1, 0.0, 0, math.inf, 0.9, 0.0, 0.0)),
    ],
)
@pytest.mark.parametrize(("sizes", "blocks"), [([20_000, 0, 5], 4), ([0], 1)])
def test_one_group_is_one_update_of_the_whole_table(step, settings, scalars, sizes, blocks):
    norm, update = step(sizes, [Group(len(sizes), settings)])
    assert norm[:3] == ("gradient_norm", (blocks,), (256,))
    assert update[:3] == ("update", (blocks,), (256,))
    pieces, flags, total, *rest = update[3]
    assert is_same_memory(pieces, norm[3][0])
    assert flags[: len(sizes)].all()
    assert total is norm[3][5]
    assert rest[:2] == ["steps", "skipped"]
    assert tuple(rest[2].view(np.float64)) == scalars


def test_each_group_updates_its_own_rows_of_the_table_after_one_norm(step):
    groups = [
        Group(size, AdamSettings(lr)) for size, lr in [(2, 0.1), (0, 0.2), (1, 0.3), (2, 0.4)]
    ]
    written = [True, True, True, False, True]
    norm, *updates = step([8193, 1, 0, 7, 8192], groups, written)
    table, flags, slots, _, _, total, *_ = norm[3]
    assert (norm[1], slots, flags[:5].tolist()) == ((5,), 5, written)
    assert table[:, 6].tolist() == [0, 0, 1, 3, 4]  # The slots, by which `flags` is read.
    expected = [(table[:3], 0.1), (table[3:], 0.4)]  # A group without elements has no launch.
    for (name, blocks, _, arguments), (rows, lr) in zip(updates, expected, strict=True):
        assert (name, blocks, arguments[5].view(np.float64)[0]) == ("update", (len(rows),), lr)
        assert is_same_memory(arguments[0], rows)
        assert arguments[1] is flags
        assert arguments[2] is total
