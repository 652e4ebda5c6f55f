"""A served model's batches as graphs. Without a GPU, NumPy stands in for the replays."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import seqwire
from helpers.served import FEATURES, MODELS, Model
from seqwire_server.backends import open_backend, work_graphs
from seqwire_server.backends.cpu.backend import CpuBackend
from seqwire_server.backends.cpu.recurrence import NumpyRecurrence
from seqwire_server.backends.recognizer import Recognizer
from seqwire_server.backends.rnn.products import ProductEngine
from seqwire_server.sessions.models import read_checkpoint

SLOTS = 40


class TableRecurrence(NumpyRecurrence):
    """As a kernel, it knows a batch only by its size and its table on the device."""

    def forward(self, packing, *arrays):
        order, lengths, starts = np.split(packing.table, [packing.batch, 2 * packing.batch])
        starts = starts[: lengths[0] + 1]
        super().forward(SimpleNamespace(order=order, starts=starts, rows=starts[-1]), *arrays)


class Replaying(CpuBackend):
    """A graph runs the work that it was captured from, on whatever its memory now holds."""

    name, has_graphs = "replaying", True

    def empty_rows(self, rows, capacity, width, dtype):
        return np.full((capacity, width), np.nan, dtype)

    def capture_in(self, memory, parts):
        self.captures = getattr(self, "captures", 0) + 1
        return parts, 1000 * self.captures

    def rnn_engines(self, settings, parameters):
        engine = ProductEngine(self, settings, parameters, TableRecurrence(settings))
        return lambda _: engine


@pytest.fixture(params=MODELS)
def model(request, gpu, tmp_path):
    made = Model(request.param)
    made.save(gpu, tmp_path / "model")
    made.network = read_checkpoint(tmp_path / "model").for_live_streams()
    return made


def run_batches(recognizer, model, rng, count):
    """Of random streams and lengths. Hold each stream's frames to PyTorch's results for them."""
    given, found = ([[] for _ in range(SLOTS)] for _ in range(2))
    for _ in range(count):
        slots = rng.permutation(SLOTS)[: rng.choice([1, 3, 7, 20, 23, SLOTS])].tolist()
        lengths = rng.integers(1, rng.choice([2, 5, 65]), len(slots))
        x = rng.standard_normal((lengths.sum(), FEATURES), np.float32)
        before = [slot if given[slot] else recognizer.blank_slate for slot in slots]
        step = recognizer.step(x, lengths, before, slots)
        while not step.pending.done():
            pass
        cuts = lengths.cumsum()[:-1]
        for slot, frames, best in zip(
            slots, np.split(x, cuts), np.split(step.result(), cuts, 1), strict=True
        ):
            given[slot].append(frames)
            found[slot].append(best)
    for frames, best in zip(given, found, strict=True):
        frames, (path, scores) = np.concatenate(frames), np.hstack(best)
        begins = np.flatnonzero((np.diff(path, prepend=model.blank) != 0) & (path != model.blank))
        lists = path[begins].astype(int).tolist(), begins.tolist()
        model.check(seqwire.Transcript(*lists, scores.sum(), len(path), True), frames)


def recognizer_after(backend, model, rng, count):
    def work():
        device = open_backend("cuda", 0) if backend == "cuda" else Replaying()
        recognizer = Recognizer(device, model.network, SLOTS)
        recognizer.warm_up(8)
        run_batches(recognizer, model, rng, count)
        return recognizer

    with ThreadPoolExecutor(1) as thread:  # A CUDA backend keeps its thread on its own stream.
        return thread.submit(work).result()


def test_replays_give_each_stream_its_own_result(backend, model, rng):
    assert recognizer_after(backend, model, rng, 60).graphs.replays > 30


def test_the_graphs_are_bounded(backend, model, rng, monkeypatch):
    monkeypatch.setattr(work_graphs, "MAX_GRAPHS", 3)
    assert len(recognizer_after(backend, model, rng, 30).graphs._graphs) == 3


@pytest.mark.parametrize("error", [MemoryError, RuntimeError])
def test_a_capture_that_fails_is_logged_and_the_batch_still_runs(model, rng, caplog, error):
    def fail(memory, parts):
        raise error("as it was told to")

    (device := Replaying()).capture_in = fail
    caplog.set_level("INFO")
    run_batches(Recognizer(device, model.network, SLOTS), model, rng, 30)
    assert "as it was told to" in caplog.text
