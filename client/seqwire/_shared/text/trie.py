"""Sorting lists of n-grams into the trie."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._shared.text.ngrams import Ngrams

_BATCH = 1 << 16  # Keys that are searched for together, in ascending order to stay in the cache.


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
    # For each order that is left, the keys of its n-grams' prefixes in the level being built.
    keys: list[NDArray[Any]] = [each.ids[:, 0].astype(np.int64) for each in orders]
    while orders:
        level = _sort(name, words, orders.pop(0), keys.pop(0))
        length = len(levels) + 1
        places = [_search(level.keys, each) for each in keys] if levels else keys
        if any((each < 0).any() for each in places):
            rows = [longer.ids[at < 0, :length] for longer, at in zip(orders, places, strict=True)]
            level = _add(levels, size, level, np.concatenate(rows))
            places = [_search(level.keys, each) for each in keys]
        keys = [at * size + each.ids[:, length] for each, at in zip(orders, places, strict=True)]
        levels.append(level)
        del places
    return _flatten(words, levels)


def _add(lower: Sequence[_Level], size: int, level: _Level, ids: NDArray[np.int32]) -> _Level:
    """The level with n-grams that it lacks, which may repeat."""
    keys = _find(lower, size, ids[:, :-1]) * size + ids[:, -1]
    keys, firsts = np.unique(keys, return_index=True)
    places = np.searchsorted(level.keys, keys)
    return _Level(
        np.insert(level.keys, places, keys),
        np.insert(level.scores, places, _back_off(lower, size, ids[firsts])),
        np.insert(level.backoffs, places, 0),
    )


def _sort(name: str, words: list[str], entries: Entries, keys: NDArray[np.int64]) -> _Level:
    order = np.argsort(keys)
    keys = keys[order]
    for place in np.flatnonzero(keys[1:] == keys[:-1])[:1]:
        first, second = np.sort(order[keys == keys[place]])[:2]
        ngram = " ".join(words[index] for index in entries.ids[first])
        got = f"{ngram!r}, as on line {entries.lines[first]}"
        raise invalid(f"{name}, line {entries.lines[second]}: the n-gram", got, "each one once")
    return _Level(keys, entries.scores[order], entries.backoffs[order])


def _search(keys: NDArray[np.int64], wanted: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each wanted key's place, or -1."""
    places = np.full(len(wanted), -1, np.int64)
    for start in range(0, len(wanted) if len(keys) else 0, _BATCH):
        rows = start + np.argsort(wanted[start : start + _BATCH])
        found = np.searchsorted(keys, batch := wanted[rows])
        places[rows] = np.where(keys.take(found, mode="clip") == batch, found, -1)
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
