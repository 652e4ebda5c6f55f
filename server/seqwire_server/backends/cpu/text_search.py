"""Beam search for words, one sequence at a time. Few hypotheses lie within the margin at most
frames, so plain Python is quicker here than arrays."""

import math
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Shape
from seqwire._shared.slices import pause
from seqwire_server.backends.cpu.text_prefixes import Prefix, Scorer
from seqwire_server.backends.interface.text import (
    FULLY_TRIED_CLASSES,
    MAX_FRAME_CLASSES,
    Found,
    Search,
)

_BLOCK_ELEMENTS = 1 << 16

# The frame from which a path has a label, that label, and the same for the frames before. At the
# start it is the path's place in the earlier beam.
_Trail = Any

# The paths that spell a prefix and end in one label, which may be the blank: their score, with the
# prefix's; the prefix; the label; and the trail of the path that adds most.
_Hypothesis = tuple[float, Prefix, int, _Trail]

_Frame = Iterable[tuple[int, float]]  # Classes and their log-probabilities, best first.


def size_bytes(search: Search, shape: Shape, lengths: NDArray[np.int64]) -> int:
    """What `search` allocates where the scores rule out little, with its results."""
    (rows, classes), beam = shape, search.scoring.beam
    longest = int(lengths.max(initial=0))
    trails, prefixes = longest * (96 * beam + 64), (16 << 10) * beam
    scores = 64 * max(classes, min(longest * classes, _BLOCK_ELEMENTS))
    return trails + prefixes + scores + 4 * rows * (beam if search.beams else search.nbest)


def search(search: Search, x: NDArray[np.float32], lengths: NDArray[np.int64]) -> Found:
    """See `Backend.text_search`."""
    scoring, batch = search.scoring, len(lengths)
    scorer, traced = Scorer(search), scoring.beam if search.beams else search.nbest
    found = Found(
        scores=np.full((batch, search.nbest), -np.inf),
        places=np.zeros((batch, search.nbest), np.int32),
        unfinished=np.zeros(batch, bool),
        paths=np.empty((traced, len(x)), np.int32),
        origins=np.empty((batch, traced), np.int32),
        beams=search.beams and [],
    )
    for n, (end, length) in enumerate(zip(lengths.cumsum(), lengths, strict=True)):
        beam = _start(search, scorer, n)
        for t, frame in enumerate(_frames(x[end - length : end], scoring.blank)):
            pause()
            beam = _prune(_advance(search, scorer, beam, t, frame), scoring.beam, search.nbest)

        if not (texts := _finish(scorer, beam)[: search.nbest]):
            texts, found.unfinished[n] = [(beam[0][0], 0)], True
        found.scores[n, : len(texts)], found.places[n, : len(texts)] = zip(*texts, strict=True)
        places = range(len(beam)) if search.beams else found.places[n, : len(texts)]
        paths = found.paths[:, end - length : end]
        for k, place in enumerate(places):
            found.origins[n, k] = _trace(beam[place][3], paths[k])
        paths[len(places) :], found.origins[n, len(places) :] = paths[0], found.origins[n, 0]
        if found.beams is not None:
            found.beams.append([each[:3] for each in beam])
    return found


def _start(search: Search, scorer: Scorer, n: int) -> list[_Hypothesis]:
    """Nothing else may keep these prefixes, since each keeps all that are made from it."""
    earlier = (search.beams and search.beams[n]) or [(0.0, scorer.empty(), search.scoring.blank)]
    return [
        (score, prefix, last, (0, last, place))
        for place, (score, prefix, last) in enumerate(earlier)
    ]


def _frames(x: NDArray[np.float32], blank: int) -> Iterator[_Frame]:
    """Among equals the lower class comes first."""
    step = max(1, _BLOCK_ELEMENTS // x.shape[1])
    for start in range(0, len(x), step):
        block = x[start : start + step]
        classes = _best_classes(block)
        scores = np.take_along_axis(block, classes, axis=1).tolist()
        for t, own in enumerate(classes.tolist()):
            if blank not in own:
                own[-1], scores[t][-1] = blank, float(block[t, blank])
            yield zip(own, scores[t], strict=True)


def _best_classes(block: NDArray[np.float32]) -> NDArray[np.int64]:
    if block.shape[1] <= MAX_FRAME_CLASSES:
        return np.argsort(-block, axis=1, kind="stable")
    least = np.partition(block, -MAX_FRAME_CLASSES, axis=1)[:, -MAX_FRAME_CLASSES, None]
    rows, classes = np.nonzero(block >= least)
    classes = classes[np.lexsort((-block[rows, classes], rows))]
    firsts = rows.searchsorted(np.arange(len(block)))
    return classes.take(firsts[:, None] + np.arange(MAX_FRAME_CLASSES))


def _advance(
    search: Search, scorer: Scorer, beam: list[_Hypothesis], t: int, frame: _Frame
) -> list[_Hypothesis]:
    """Extend each hypothesis by each class, and merge those that come out alike. An extension must
    lie within the margin of the best both before and after its prefix is scored."""
    classes, joining = scorer.labels[:2]
    blank, margin = search.scoring.blank, search.scoring.margin
    tries, floor = FULLY_TRIED_CLASSES * search.scoring.beam, -math.inf
    extensions: list[tuple[float, float, Prefix, int, _Trail]] = []
    for rank, (c, log_probability) in enumerate(frame):
        if beam[0][0] + log_probability < floor:
            break
        labels = (c,) if joining[c] < 0 else (c, joining[c])
        for score, prefix, last, trail in beam[: max(1, tries // max(rank, 1))]:
            if (score := score + log_probability) < floor:
                break
            if classes[last] == c:
                extensions.append((score, score, prefix, last, trail))
                floor = max(floor, score - margin)
            elif c == blank:
                extensions.append((score, score, prefix, c, (t, c, trail)))
                floor = max(floor, score - margin)
            else:
                for label in labels:
                    longer = prefix.longer.get(label) or scorer.extend(prefix, label)
                    if (total := score + longer.score) >= floor and total > -math.inf:
                        extensions.append((total, score, longer, label, (t, label, trail)))
                        floor = max(floor, min(total, score) - margin)

    merged: dict[tuple[int, int], _Hypothesis] = {}
    extensions.sort(key=itemgetter(0), reverse=True)
    for total, score, prefix, label, trail in extensions:
        if total >= floor <= score:
            if known := merged.get(key := (prefix.key, label)):
                merged[key] = _add(known[0], total), *known[1:]
            else:
                merged[key] = total, prefix, label, trail
    return sorted(merged.values(), key=itemgetter(0), reverse=True)


def _prune(hypotheses: list[_Hypothesis], width: int, nbest: int) -> list[_Hypothesis]:
    """Without the limit on equal endings, the doubts of a long recording's past would fill the
    beam."""
    kept, counts = [], dict[tuple[int, int], int]()
    for hypothesis in hypotheses:
        key = hypothesis[1].ending, hypothesis[2]
        count = counts[key] = counts.get(key, 0) + 1
        if count <= nbest:
            kept.append(hypothesis)
    return kept[:width]


def _finish(scorer: Scorer, beam: list[_Hypothesis]) -> list[tuple[float, int]]:
    """Each text's score, best first, and the place of the hypothesis that adds most to it."""
    ends = [scorer.finish(prefix) for _, prefix, _, _ in beam]
    scores = [each[0] + end.score for each, end in zip(beam, ends, strict=True)]
    texts: dict[int, tuple[float, int]] = {}
    for place in sorted(range(len(beam)), key=scores.__getitem__, reverse=True):
        if scores[place] > -math.inf:
            total, first = texts.get(ends[place].text, (-math.inf, place))
            texts[ends[place].text] = _add(total, scores[place]), first
    return sorted(texts.values(), key=itemgetter(0), reverse=True)


def _trace(trail: _Trail, path: NDArray[np.int32]) -> int:
    """Fill in each frame's label, and return where the path began."""
    end = len(path)
    while not isinstance(trail, int):
        start, label, trail = trail
        path[start:end], end = label, start
    return trail


def _add(a: float, b: float) -> float:
    """The increase is rounded to a multiple of 2 ** -36. So the last bits of a library's exp and
    log1p seldom count, and backends break ties alike."""
    return max(a, b) + (math.log1p(math.exp(-abs(a - b))) + 65536.0 - 65536.0)
