"""Sorting lists of n-grams into the trie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._shared.text.ngrams import Ngrams


class Entries(NamedTuple):
    """The n-grams of one order, in any sequence.

    Attributes:
        ids: [count, order], each word's place in the vocabulary.
        lines: where each was read, for errors.
    """

    ids: NDArray[np.int32]
    scores: NDArray[np.float32]
    backoffs: NDArray[np.float32]
    lines: NDArray[np.uint32]


class _Level(NamedTuple):
    """The n-grams of one order, by ascending key: their context's place in the level below, times
    the size of the vocabulary, plus their last word."""

    keys: NDArray[np.int64]
    scores: NDArray[np.float32]
    backoffs: NDArray[np.float32]


def build(name: str, words: list[str], orders: list[Entries]) -> Ngrams:
    """Build the trie, emptying `orders` to free its memory. A context that is not listed is added
    with its backed-off probability and no back-off weight, which changes no score."""
    size = len(words)
    levels: list[_Level] = []
    keys = [each.ids[:, 0].astype(np.int64) for each in orders]  # Of prefixes of the next length.
    while orders:
        level = _sort(name, words, orders.pop(0), keys.pop(0))
        length = len(levels) + 1
        for longer, prefixes in zip(orders, keys, strict=True):
            rows = np.flatnonzero(_search(level.keys, prefixes) < 0)
            missing, firsts = np.unique(prefixes[rows], return_index=True)
            if len(missing):
                scores = _back_off(levels, size, longer.ids[rows[firsts], :length])
                places = np.searchsorted(level.keys, missing)
                level = _Level(
                    np.insert(level.keys, places, missing),
                    np.insert(level.scores, places, scores),
                    np.insert(level.backoffs, places, 0),
                )
        for longer, prefixes in zip(orders, keys, strict=True):
            np.multiply(np.searchsorted(level.keys, prefixes), size, out=prefixes)
            np.add(prefixes, longer.ids[:, length], out=prefixes)
        levels.append(level)
    return _flatten(words, levels)


def _sort(name: str, words: list[str], entries: Entries, keys: NDArray[np.int64]) -> _Level:
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    for place in np.flatnonzero(keys[1:] == keys[:-1])[:1]:
        first, second = order[place : place + 2]
        ngram = " ".join(words[index] for index in entries.ids[first])
        got = f"{ngram!r}, as on line {entries.lines[first]}"
        raise invalid(f"{name}, line {entries.lines[second]}: the n-gram", got, "each one once")
    return _Level(keys, entries.scores[order], entries.backoffs[order])


def _search(keys: NDArray[np.int64], wanted: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each wanted key's place, or -1."""
    places = np.searchsorted(keys, wanted)
    places[keys.take(places, mode="clip") != wanted if len(keys) else ...] = -1
    return places


def _find(levels: Sequence[_Level], size: int, ids: NDArray[np.int32]) -> NDArray[np.int64]:
    """Each n-gram's place in its level, or -1, which gives negative keys from there on."""
    places = np.zeros(len(ids), np.int64)
    for level, column in zip(levels, ids.T, strict=False):
        places = _search(level.keys, places * size + column)
    return places


def _back_off(levels: Sequence[_Level], size: int, ids: NDArray[np.int32]) -> NDArray[np.float64]:
    """The scores of n-grams that are not listed, from the levels below theirs."""
    shorter = levels[ids.shape[1] - 2]
    suffixes, contexts = _find(levels, size, ids[:, 1:]), _find(levels, size, ids[:, :-1])
    scores = np.empty(len(ids))
    scores[suffixes >= 0] = shorter.scores[suffixes[suffixes >= 0]]
    if (suffixes < 0).any():
        scores[suffixes < 0] = _back_off(levels, size, ids[suffixes < 0, 1:])
    scores[contexts >= 0] += shorter.backoffs[contexts[contexts >= 0]]
    return scores


def _flatten(words: list[str], levels: Sequence[_Level]) -> Ngrams:
    starts = np.cumsum([0, *(len(level.keys) for level in levels)])
    count = checks.integer("the number of n-grams", starts[-1], 1)
    last_words = np.empty(count, np.int32)
    children = np.full(starts[-2] + 1, count, np.int32)
    for index, level in enumerate(levels):
        last_words[starts[index] : starts[index + 1]] = level.keys % len(words)
        if index:
            lowest_keys = np.arange(len(levels[index - 1].keys), dtype=np.int64) * len(words)
            firsts = np.searchsorted(level.keys, lowest_keys)
            children[starts[index - 1] : starts[index]] = starts[index] + firsts
    scores = np.concatenate([level.scores for level in levels])
    backoffs = np.concatenate([np.empty(0, np.float32), *(each.backoffs for each in levels[:-1])])
    return Ngrams(words, len(levels), last_words, scores, backoffs, children)
