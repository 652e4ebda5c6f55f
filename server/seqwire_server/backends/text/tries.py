"""Tries of bytes in flat arrays, built a level at a time: vocabularies and hot words."""

from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire_server.backends.interface.text import NO_WORD, Hotwords, Vocabulary
from seqwire_server.backends.text.arrays import Integers, offsets

BYTES_PER_NODE = 64  # While a trie is built.
FULL_BONUS_BYTES = 8  # A shorter hot word earns less, since it is more often heard by chance.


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
        children = self.parents.searchsorted(np.arange(len(self.parents) + 1))
        return children.astype(np.int32), self.last_bytes.astype(np.int32)


def _build(keys: Sequence[bytes]) -> _Trie:
    """The keys are sorted and not empty."""
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    data, starts = np.frombuffer(b"".join(keys), np.uint8), offsets(lengths)
    nodes, active = np.zeros(len(keys), np.int64), np.arange(len(keys))
    edges, levels, count = [np.array([-256])], list[slice](), 1
    while len(active):
        wanted = 256 * nodes[active] + data[starts[active] + len(levels)]
        is_new = np.diff(wanted, prepend=-1) > 0
        nodes[active] = count - 1 + is_new.cumsum()
        edges.append(wanted[is_new])
        levels.append(slice(count, count := count + len(edges[-1])))
        active = active[lengths[active] > len(levels)]
    parents, last_bytes = np.divmod(np.concatenate(edges), 256)
    return _Trie(parents, last_bytes, levels, nodes)


def vocabulary(words: dict[bytes, tuple[int, float]]) -> Vocabulary:
    """`words` has each spelling's number in the language model, and its unigram's score."""
    trie = _build(keys := sorted(words))
    numbers = np.full(len(trie.parents), NO_WORD, np.int32)
    best = np.full(len(trie.parents), -np.inf, np.float32)
    numbers[trie.ends], best[trie.ends] = np.array([words[key] for key in keys]).reshape(-1, 2).T
    for level in reversed(trie.levels):
        np.maximum.at(best, trie.parents[level], best[level])
    best[0] = 0
    return Vocabulary(*trie.arrays(), numbers, best)


def hotwords(phrases: Set[bytes], weight: float) -> Hotwords:
    """Each phrase has single spaces between its words, and none around them."""
    trie = _build(sorted([b" " + phrase + b" " for phrase in phrases]))
    children, last_bytes = trie.arrays()
    edges = 256 * trie.parents + trie.last_bytes
    shorter, depths = np.zeros((2, len(edges)), np.int32)
    bonuses, estimates = np.zeros((2, len(edges)), np.float32)
    is_end, goes_on = np.zeros(len(edges), bool), np.diff(children) > 0
    is_end[trie.ends] = True
    for depth, level in enumerate(trie.levels, 1):
        nodes = np.arange(level.start, level.stop)[: len(edges) * (depth > 1)]
        suffixes = shorter[trie.parents[nodes]]
        while len(nodes):
            wanted = 256 * suffixes.astype(np.int64) + last_bytes[nodes]
            found = edges.searchsorted(wanted)  # No later than the node itself.
            hit = edges[found] == wanted
            shorter[nodes[hit]] = found[hit]
            nodes, suffixes = nodes[again := ~hit & (suffixes > 0)], shorter[suffixes[again]]
        depths[level] = depth
        earned, earning = (weight * min((depth - n) / FULL_BONUS_BYTES, 1) for n in (2, 1))
        bonuses[level] = np.where(is_end[level], earned, bonuses[shorter[level]])
        estimates[level] = np.where(goes_on[level], earning, estimates[shorter[level]])
    return Hotwords(children, last_bytes, shorter, depths, bonuses, estimates)
