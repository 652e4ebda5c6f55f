"""Tries of bytes in flat arrays, built a level at a time: vocabularies and hot words."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.slices import pause
from seqwire_server.backends.interface.text import NO_WORD, Hotwords, Vocabulary
from seqwire_server.backends.text.arrays import Integers, blocks, offsets

BYTES_PER_NODE = 64  # While a trie is built.
FULL_BONUS_BYTES = 8  # A shorter hot word earns less, since it is more often heard by chance.

# The default bonus for up to so many hot words. Each of a longer list is less likely to be spoken.
HOTWORD_WEIGHT, FEW_HOTWORDS = 5.0, 100


class _Trie(NamedTuple):
    """
    Attributes:
        levels: the nodes of each depth from 1 on.
        ends: the node at which each key ends.
    """

    parents: Integers
    last_bytes: Integers
    levels: list[slice]
    ends: Integers

    def arrays(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        children = np.bincount(self.parents + 1, minlength=len(self.parents) + 1).cumsum()
        return children.astype(np.int32), self.last_bytes.astype(np.int32)


def _build(keys: Collection[bytes]) -> _Trie:
    """The keys may repeat, and none is empty."""
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    data, starts = np.frombuffer(b"".join(keys), np.uint8), offsets(lengths)
    active, (nodes, ends) = np.arange(len(keys)), np.zeros((2, len(keys)), np.int64)
    edges, levels, count = [np.array([-256])], list[slice](), 1
    while len(active):
        wanted = 256 * nodes + data[starts[active] + len(levels)]
        order = wanted.argsort(kind="stable")  # Quick, since the nodes are in order.
        active, wanted = active[order], wanted[order]
        is_new = np.append(True, wanted[1:] > wanted[:-1])
        ends[active] = nodes = count - 1 + is_new.cumsum()
        edges.append(wanted[is_new])
        levels.append(slice(count, count := count + len(edges[-1])))
        goes_on = lengths[active] > len(levels)
        active, nodes = active[goes_on], nodes[goes_on]
        pause()
    joined = np.concatenate(edges)
    return _Trie(joined >> 8, joined & 255, levels, ends)


def vocabulary(words: dict[bytes, tuple[int, float]]) -> Vocabulary:
    """`words` has each spelling's number in the language model, and its unigram's score."""
    trie = _build(words)
    numbers = np.full(len(trie.parents), NO_WORD, np.int32)
    best = np.full(len(trie.parents), -np.inf, np.float32)
    for ends, values in zip(blocks(trie.ends.tolist()), blocks(words.values()), strict=True):
        numbers[ends], best[ends] = np.array(values).T
    for level in reversed(trie.levels):
        np.maximum.at(best, trie.parents[level], best[level])
    best[0] = 0
    return Vocabulary(*trie.arrays(), numbers, best)


def hotwords(lines: str, weight: float | None) -> Hotwords:
    """Each line is a phrase, with single spaces between its words and none around them."""
    trie = _build(f" {lines} ".encode().replace(b"\n", b" \n ").split(b"\n") if lines else [])
    children, last_bytes = trie.arrays()
    edges = 256 * trie.parents + trie.last_bytes
    sizes = [1, *(level.stop - level.start for level in trie.levels)]
    depths = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
    # Every suffix in the trie begins with a space, which is node 1. So only the nodes after a
    # phrase's first word need a search.
    shorter = ((last_bytes == ord(" ")) & (depths > 1)).astype(np.int32)
    bonuses, estimates = np.zeros((2, len(edges)), np.float32)
    is_end, goes_on = np.zeros(len(edges), bool), np.diff(children) > 0
    is_end[trie.ends] = True
    if weight is None:
        weight = HOTWORD_WEIGHT * (FEW_HOTWORDS / max(int(is_end.sum()), FEW_HOTWORDS)) ** (1 / 3)
    for depth, level in enumerate(trie.levels, 1):
        nodes, suffixes = np.arange(level.start, level.stop), shorter[trie.parents[level]]
        while (left := suffixes > 0).any():
            nodes, suffixes = nodes[left], suffixes[left]
            wanted = 256 * suffixes.astype(np.int64) + last_bytes[nodes]
            found = edges.searchsorted(wanted)  # No later than the node itself.
            hit = edges[found] == wanted
            shorter[nodes[hit]] = found[hit]
            suffixes = np.where(hit, 0, shorter[suffixes])
        earned, earning = (weight * min((depth - n) / FULL_BONUS_BYTES, 1) for n in (2, 1))
        bonuses[level] = np.where(is_end[level], earned, bonuses.take(shorter[level]))
        estimates[level] = np.where(goes_on[level], earning, estimates.take(shorter[level]))
    return Hotwords(children, last_bytes, shorter, depths, bonuses, estimates)
