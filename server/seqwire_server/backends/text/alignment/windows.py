"""Forced alignment of the labels, in short windows that are batched by length."""

from typing import NamedTuple

import numpy as np

from seqwire._shared.operations.ctc import Targets
from seqwire._shared.settings.ctc import CtcSettings
from seqwire._shared.slices import pause
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.text.alignment.edits import PASSED_OVER
from seqwire_server.backends.text.alignment.greedy import LOWEST_SCORE, Greedy
from seqwire_server.backends.text.alignment.labels import ScriptLabels
from seqwire_server.backends.text.alignment.script import Script
from seqwire_server.backends.text.alignment.spelling import Spellings, unspaced
from seqwire_server.backends.text.arrays import (
    Floats,
    Integers,
    Require,
    ranges,
    totals,
)

_CONTEXT = 3  # Greedy labels on each side of a cut. Forced alignment would not move past so many.
_USUAL_LABELS = 16  # Work grows with the labels of a window, and the overhead with their number.
_MAX_LABELS = 64  # Where the texts differ for longer, the edit alone places the cut.
_REACH = 32  # Frames from a greedy token. Those farther into a silence are left out.
_BATCH_CELLS = 1 << 21  # Frames times labels in a batch: enough windows to fill a GPU.
_CELL_BYTES, _FRAME_BYTES = 20, 128  # Bounds on the indexes, scores and results of a batch.


class Spans(NamedTuple):
    """Each label's first frame, the one after its last, and its highest probability in them."""

    starts: Floats
    ends: Floats
    peaks: Floats


def align_labels(
    backend: Backend,
    spellings: Spellings,
    x: Array,
    greedy: Greedy,
    script: Script,
    labels: ScriptLabels,
    require: Require,
) -> Spans:
    firsts, lows, highs = _cut(greedy, script, labels, len(x))
    classes, own = _delimit(spellings, script, labels, firsts)
    firsts = own[firsts]
    counts = np.diff(firsts, append=len(classes))
    # A window with too few frames for a path keeps these: equal shares, with no confidence.
    shares = ((highs - lows) / counts).repeat(counts)
    starts = lows.repeat(counts) + shares * ranges(0 * counts, counts)
    spans = Spans(starts, starts + shares, np.zeros(len(starts)))

    frames = np.arange(len(x))
    earliest, latest = frames - _REACH, frames + _REACH
    near = greedy.starts.searchsorted(latest, "right") > greedy.ends.searchsorted(earliest, "right")
    frames = frames[near]
    lows, lengths = frames.searchsorted(lows), totals(near, lows, highs)

    sizes = np.where(lengths >= counts, np.frexp(lengths)[1], 0)
    for size in np.unique(sizes[sizes > 0]).tolist():
        windows = np.flatnonzero(sizes == size)
        cells = int(lengths[windows].max() * (counts[windows].max() + 1))
        step = max(_BATCH_CELLS // cells, 1)
        for batch in np.split(windows, range(step, len(windows), step)):
            pause()
            require(len(batch) * (_CELL_BYTES * cells + _FRAME_BYTES * int(lengths[batch].max())))
            places = lows[batch, None] + np.arange(lengths[batch].max())
            which = ranges(firsts[batch], counts[batch])
            targets = Targets(lengths[batch], classes[which], counts[batch])
            times = frames.take(places, mode="clip")
            _align(backend, x, greedy.silence, times, targets, which, spans)
    return Spans(*(values[own] for values in spans))


def _cut(
    greedy: Greedy, script: Script, labels: ScriptLabels, frames: int
) -> tuple[Integers, Integers, Integers]:
    """Each window's first label, its first frame, and the frame after its last."""
    starts, stops = script.starts[labels.firsts], script.stops[labels.stops - 1]
    extra = starts - np.append(0, stops[:-1])
    each = np.arange(len(starts))
    nearby = (each - _CONTEXT).clip(0), (each + _CONTEXT).clip(0, len(each))
    whole = labels.firsts >= np.append(0, labels.stops[:-1])  # No letter is divided here.
    safe = np.flatnonzero(whole & (totals(~labels.greedy | (extra > 0), *nearby) == 0))
    cuts = extra >= PASSED_OVER
    cuts[safe[np.diff(safe // _USUAL_LABELS, prepend=-1) > 0]] = cuts[0] = True
    cuts |= (each - np.maximum.accumulate(each * cuts)) % _MAX_LABELS == 0

    # Windows meet in the middle of a pause, unless there is other speech between them.
    firsts = np.flatnonzero(cuts)
    begins = np.where(extra < PASSED_OVER, starts - extra.clip(0), starts)[firsts]
    finishes = np.append(stops[firsts[1:] - 1], stops[-1])
    if len(greedy.letters) - stops[-1] < PASSED_OVER:
        finishes[-1] = len(greedy.letters)
    middles = np.maximum.accumulate((greedy.ended + greedy.resumed) // 2)
    middles[0], middles[-1] = 0, frames
    return firsts, middles[begins], np.maximum(middles[finishes], middles[begins])


def _delimit(
    spellings: Spellings, script: Script, labels: ScriptLabels, firsts: Integers
) -> tuple[Integers, Integers]:
    """The classes with delimiters between the words of each window, and the labels' places."""
    each = np.arange(len(labels.classes))
    if spellings.delimiter is None:
        return labels.classes, each
    spaced = ~unspaced(script.letters)[labels.firsts]
    begins = np.append(False, (np.diff(script.words[labels.firsts]) > 0) & spaced[:-1] & spaced[1:])
    begins[firsts] = False
    return np.insert(labels.classes, each[begins], spellings.delimiter), each + begins.cumsum()


def _align(
    backend: Backend,
    x: Array,
    silence: Array,
    frames: Integers,
    targets: Targets,
    which: Integers,
    spans: Spans,
) -> None:
    """Align a batch whose frames are [windows, longest], and fill in `spans` at `which`."""
    lengths, classes, counts = targets
    # Each window has its own columns: the blank, and then a column for each of its classes.
    windows = np.arange(len(counts)).repeat(counts)
    pairs, slots = np.unique(windows * x.shape[1] + classes, return_inverse=True)
    slots += 1 - pairs.searchsorted(windows * x.shape[1])
    columns = np.zeros((len(counts), slots.max() + 1), np.int64)
    columns[windows, slots] = classes

    times = backend.from_host(np.ascontiguousarray(frames.T))
    scores = x.reshape(-1)[times[:, :, None] * x.shape[1] + backend.from_host(columns)]
    scores[:, :, 0] = silence[times]
    scores = backend.dense(backend.xp.maximum(scores, np.float32(LOWEST_SCORE)), "float32")
    results = backend.ctc_align(CtcSettings("log_probs"), scores, Targets(lengths, slots, counts))
    path, on_path = backend.to_host(results[0]), backend.to_host(results[1])

    emits = path > 0
    begins = np.flatnonzero((np.diff(path, axis=1, prepend=0) != 0)[emits])
    if len(begins):
        which, frames = which[path[windows, 0] >= 0], frames[emits]
        spans.starts[which] = frames[begins]
        spans.ends[which] = np.maximum.reduceat(frames, begins) + 1
        spans.peaks[which] = np.exp(np.maximum.reduceat(on_path[emits], begins).clip(None, 0))
