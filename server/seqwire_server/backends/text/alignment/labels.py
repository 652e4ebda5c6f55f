"""Choosing the tokens that spell a script.

Where the greedy text agrees with the script, they are the model's own. For the letters in between,
they are the tokenisation whose tokens score best in the frames that the edit gave those letters.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seqwire._shared.slices import pause
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.text.alignment.greedy import LOWEST_SCORE, Greedy
from seqwire_server.backends.text.alignment.script import Script
from seqwire_server.backends.text.alignment.spelling import Spellings
from seqwire_server.backends.text.arrays import (
    Flags,
    Integers,
    Require,
    offsets,
    ranges,
    totals,
)

_MAX_PIECE_BYTES = 24  # Longer pieces are rare, and shorter ones spell the same.
_MAX_FRAMES = 32  # Of a long pause, a token is looked for in the frames at both ends.
_GROUP = 2048  # Runs of letters that are scored together: few transfers, and little memory.


class ScriptLabels(NamedTuple):
    """Each token's class, its first letter in the script, the one after its last, and whether the
    greedy text has it there. A letter that the alphabet cannot spell has no token."""

    classes: Integers
    firsts: Integers
    stops: Integers
    greedy: Flags


def choose_labels(
    backend: Backend,
    spellings: Spellings,
    x: Array,
    greedy: Greedy,
    script: Script,
    require: Require,
) -> ScriptLabels:
    owners = np.full(len(greedy.letters), -1)
    owners[script.starts[script.agrees]] = np.flatnonzero(script.agrees)
    firsts, stops = owners[greedy.firsts], owners[greedy.stops - 1] + 1
    agreed = totals(owners < 0, greedy.firsts, greedy.stops) == 0
    agreed &= stops - firsts == greedy.stops - greedy.firsts
    chosen = [np.stack([greedy.classes, firsts, stops])[:, agreed]]

    # Runs of the other letters, each within a word.
    left = np.ones(len(script.letters), bool)
    left[ranges(firsts[agreed], (stops - firsts)[agreed])] = False
    edges = np.flatnonzero(np.diff(np.where(left, script.words, -1), prepend=-1, append=-1))
    runs = np.stack([edges[:-1], edges[1:]], axis=1)[left[edges[:-1]]].tolist()
    text = script.letters.astype("<u4").tobytes().decode("utf-32-le")
    for group in (runs[start : start + _GROUP] for start in range(0, len(runs), _GROUP)):
        pause()
        spelled = [text[start:stop].encode() for start, stop in group]
        data = np.frombuffer(b"".join(spelled), np.uint8)
        starts, ends = np.array(group).T
        letters = ranges(starts, ends - starts)[((data & 0xC0) != 0x80).cumsum() - 1]
        require(128 * _MAX_PIECE_BYTES * len(data))
        fields = itertools.chain.from_iterable(_arcs(spellings, spelled))
        arcs = np.fromiter(fields, np.int64).reshape(-1, 3)
        tokens = np.stack([arcs[:, 0], letters[arcs[:, 1]], letters[arcs[:, 2] - 1] + 1])
        scores = _peaks(backend, x, greedy, script, tokens, require)
        chosen.append(tokens[:, _best_arcs(arcs, scores, len(data))])

    every = np.concatenate(chosen, axis=1)
    order = np.argsort(every[1], kind="stable")
    classes, firsts, stops = every[:, order]
    return ScriptLabels(classes, firsts, stops, order < agreed.sum())


def _arcs(spellings: Spellings, runs: list[bytes]) -> Iterator[tuple[int, int, int]]:
    """Each class that spells part of a run, with its range of bytes in the runs end to end."""
    longest = min(max(map(len, spellings.classes)), _MAX_PIECE_BYTES)
    for run, base in zip(runs, itertools.accumulate(map(len, runs), initial=0), strict=False):
        for start in range(len(run)):
            for stop in range(start + 1, min(start + longest, len(run)) + 1):
                for index in spellings.classes.get(run[start:stop], ()):
                    yield index, base + start, base + stop


def _peaks(
    backend: Backend, x: Array, greedy: Greedy, script: Script, tokens: Integers, require: Require
) -> list[float]:
    """Each token's best score between the greedy letters on either side of it."""
    classes, firsts, stops = tokens
    if not len(classes):
        return []
    lows = np.minimum(greedy.ended, greedy.resumed)[script.starts[firsts]]
    highs = np.maximum(greedy.ended, greedy.resumed)[script.stops[stops - 1]]
    lows, highs = np.maximum(lows - (lows == highs), 0), highs + (lows == highs)
    counts = np.minimum(highs - lows, 2 * _MAX_FRAMES)
    require(64 * int(counts.sum()))
    steps = ranges(np.zeros_like(counts), counts)
    frames = steps + np.where(
        steps < _MAX_FRAMES, lows.repeat(counts), (highs - counts).repeat(counts)
    )
    places = np.minimum(frames, len(x) - 1) * x.shape[1] + classes.repeat(counts)
    scores = backend.to_host(x.reshape(-1)[backend.from_host(places)])
    return list(np.maximum.reduceat(scores, offsets(counts)).clip(LOWEST_SCORE).tolist())


def _best_arcs(arcs: Integers, scores: list[float], size: int) -> list[int]:
    """The arcs of the best path over `size` bytes. Leaving a byte out costs more than any arc."""
    best, last = [0.0] + [-np.inf] * size, [-1] * (size + 1)
    starts, stops = arcs[:, 1].tolist(), arcs[:, 2].tolist()
    arc = 0
    for start in range(size):
        if (total := best[start] + 2 * LOWEST_SCORE) > best[start + 1]:
            best[start + 1], last[start + 1] = total, -1
        while arc < len(starts) and starts[arc] == start:
            if (total := best[start] + scores[arc]) > best[stops[arc]]:
                best[stops[arc]], last[stops[arc]] = total, arc
            arc += 1
    path = []
    while size:
        if (arc := last[size]) >= 0:
            path.append(arc)
        size = starts[arc] if arc >= 0 else size - 1
    return path[::-1]
