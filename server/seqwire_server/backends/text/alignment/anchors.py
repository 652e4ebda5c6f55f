"""Anchors: pairs of positions at which a transcript and the greedy text agree.

The transcript is cut into blocks, and the greedy text into bins. Each k-gram that they share votes
for the bin in which its block would begin. The best chain of bins through the blocks is found by
dynamic programming, with a cost for each jump, so text that repeats is placed by its context.
"""

import numpy as np

from seqwire._shared.slices import pause
from seqwire_server.backends.text.alignment.repeats import spread_repeats
from seqwire_server.backends.text.arrays import Flags, Integers, Require, ranges

_BLOCK = 64  # Letters: enough that some k-grams survive when a third of them are wrong.
_BIN = 16  # Letters: more than insertions and deletions add up to within a block.
_STEP = _BLOCK // _BIN  # Bins from one block to the next, where both texts agree.
_GRAM_NATS = 13  # The information in a k-gram: five letters of English, or two of Chinese.

# A block scores 268 if it is exact, 80 if a third of its letters are wrong, and about 0 by chance.
# The root of its votes lets one cost of a jump serve good models and poor ones.
_GAINS = (40 * np.sqrt(np.arange(_BLOCK + 1)) - 52).astype(np.int64)
# The costs from one block to the next: a bin out of step; past some lines of other speech, with 1
# more for each block, so that a sparse transcript keeps its pace; and past any speech or text.
_DRIFT, _PASS, _JUMP = 4, 16, 100
_MIN_LETTERS = 8 * _BLOCK  # Fewer make too short a chain to trust, and need none to bound the work.

# The table has at most this many cells for each block and bin, so an hour is searched in full.
# Of a longer text, runs of blocks are sampled, and then the parts between them are searched.
_CELLS = 768
_RUN = 16  # Blocks: a dozen lines, whose order is unique even where each of them repeats.
_MAX_DEPTH = 4  # A level divides the text by about 30.
_MAX_DRIFT = 8  # Letters between two anchors: less than a line, and more than most errors make.
_CLEARANCE = 4  # Blocks. Unsure anchors may be wrong, so they are no closer than the work needs.

_CELL_BITS = 32  # A score has its cell's number in these low bits, so a maximum gives both.
_CELL_MASK = (1 << _CELL_BITS) - 1


def find_anchors(written: Integers, heard: Integers, nats: float, require: Require) -> Integers:
    """[anchors, 2]: positions in both texts, which rise in both. `nats` is a letter's entropy."""
    k = gram_length(nats)
    written, heard = hash_grams(written, k), hash_grams(heard, k)
    anchors = _search(written, heard, _MAX_DEPTH, require)
    anchors = spread_repeats(anchors, written, len(heard)) + k // 2
    earlier = np.maximum.accumulate(np.append(0, anchors[:-1, 1]))
    return anchors[anchors[:, 1] > earlier]


def gram_length(nats: float) -> int:
    return int(np.clip(round(_GRAM_NATS / nats), 2, 12))


def hash_grams(letters: Integers, k: int) -> Integers:
    """A hash of the k letters from each position."""
    hashes = np.zeros(max(len(letters) - k + 1, 0), np.int64)
    for offset in range(k):
        hashes = hashes * 1_000_003 + letters[offset : offset + len(hashes)]
    return hashes


def _search(written: Integers, heard: Integers, depth: int, require: Require) -> Integers:
    count, bins = len(written) // _BLOCK, len(heard) // _BIN
    if min(len(written), len(heard)) < _MIN_LETTERS or not depth:
        return np.zeros((0, 2), np.int64)
    runs = _CELLS * (count + bins) // bins // _RUN
    is_sampled = count > (runs + 1) * _RUN
    blocks = np.arange(count)
    if is_sampled:
        firsts = np.linspace(0, count - _RUN, runs).astype(np.int64)
        blocks = ranges(firsts, np.full(runs, _RUN))
    blocks, places, gains = _chain(written, heard, blocks, require)
    anchors = _locate(written, heard, blocks, places)
    if not len(anchors):
        return anchors
    sure = _is_sure(blocks, anchors)
    if not is_sampled:
        return anchors.compress(_thin_out(blocks, gains, sure), axis=0)
    if not sure.any():
        return anchors[sure]

    # Text that was not spoken may be chained through the speech between the samples, with more
    # jumps. So only the runs that score best are trusted, each with its middle anchor.
    owners = firsts.searchsorted(blocks[sure], "right")
    _, starts, counts = np.unique(owners, return_index=True, return_counts=True)
    scores = np.add.reduceat(gains[sure], starts)
    trusted = scores >= max(np.median(scores), scores.max() / 2)
    anchors = anchors[sure][(starts + counts // 2)[trusted]]
    found = []
    for start, stop in zip([(0, 0), *anchors], [*anchors, (None, None)], strict=True):
        pause()
        parts = written[start[0] : stop[0]], heard[start[1] : stop[1]]
        found.append(_search(*parts, depth - 1, require) + start)
    return np.concatenate(found)


def _chain(
    written: Integers, heard: Integers, blocks: Integers, require: Require
) -> tuple[Integers, Integers, Integers]:
    """The blocks on the best chain, with the bin in which each begins and its score."""
    bins = len(heard) // _BIN + 1
    require(5 * (len(blocks) + 8 * _BLOCK) * bins + 64 * len(heard))
    # Each k-gram's bins, each of them once.
    order = np.argsort(heard, kind="stable")
    grams, homes = heard[order], order // _BIN
    distinct = np.append(True, (np.diff(grams) != 0) | (np.diff(homes) != 0))
    grams, homes = grams[distinct], homes[distinct]
    queries = written[blocks[:, None] * _BLOCK + np.arange(_BLOCK)]
    firsts = grams.searchsorted(queries)
    counts = grams.searchsorted(queries, "right") - firsts
    shifts = _STEP - np.arange(_BLOCK) // _BIN  # Adding `_STEP` keeps all bins positive.

    parents = np.empty((len(blocks), bins), np.uint32)
    votes = np.empty((len(blocks), bins), np.uint8)
    # Cells are numbered from 1, and 0 begins a chain. Both rows are padded, so that their
    # element j is `pad` bins before bin j.
    pad = _STEP + 1
    drift, passing, jump = (cost << _CELL_BITS for cost in (_DRIFT, _PASS, _JUMP))
    ramp = (np.arange(bins) // _STEP) << _CELL_BITS
    last, best = np.full(pad + bins, -jump), np.zeros(pad + bins, np.int64)
    cells = np.arange(1, bins + 1)
    for row in range(len(blocks)):
        pause()
        hits = homes[ranges(firsts[row], counts[row])] + shifts.repeat(counts[row])
        tally = np.bincount(hits, minlength=_STEP + bins + 1)[_STEP:]
        votes[row] = np.minimum(tally[:-1] + tally[1:], _BLOCK)
        late, in_step, early = (last[shift : shift + bins] for shift in range(3))
        before = np.maximum(in_step, np.maximum(early, late) - drift)
        np.maximum(before, np.maximum.accumulate(late + ramp) - ramp - passing, out=before)
        np.maximum(before, best[2 : 2 + bins] - jump, out=before)
        parents[row] = before & _CELL_MASK
        last[pad:] = (before & ~_CELL_MASK) + (_GAINS << _CELL_BITS)[votes[row]] + cells
        np.maximum(best, np.maximum.accumulate(last), out=best)
        cells += bins

    chain, cell = [], int(best[-1] & _CELL_MASK)
    while cell:
        chain.append(cell - 1)
        cell = parents.item(cell - 1)
    rows, places = np.divmod(np.array(chain[::-1], np.int64), bins)
    gains = _GAINS[votes[rows, places]]
    return blocks[rows][gains > 0], places[gains > 0], gains[gains > 0]


def _is_sure(blocks: Integers, anchors: Integers) -> Flags:
    """Whether both texts advance alike to the anchors on both sides. Next to a skip, a block may
    have matched the same words in another line."""
    drifts = np.diff(anchors[:, 1] - anchors[:, 0])
    joined = np.zeros(len(blocks) + 1, bool)
    if len(drifts):
        steps = np.diff(blocks) == 1
        usual = np.median(drifts[steps]) if steps.any() else 0
        joined[1:-1] = steps & (abs(drifts - usual) <= _MAX_DRIFT)
    return joined[:-1] & joined[1:]


def _thin_out(blocks: Integers, gains: Integers, sure: Flags) -> Flags:
    """Keep the sure anchors, and then, best first, the others that are not near a kept one."""
    kept = sure.copy()
    lows, highs = blocks.searchsorted([blocks - _CLEARANCE, blocks + _CLEARANCE + 1])
    for index in np.argsort(-gains, kind="stable").tolist():
        kept[index] |= not kept[lows[index] : highs[index]].any()
    return kept


def _locate(written: Integers, heard: Integers, blocks: Integers, places: Integers) -> Integers:
    """For each block, the middle k-gram on the diagonal that has the most of them."""
    ours = blocks[:, None] * _BLOCK + np.arange(_BLOCK)
    theirs = places[:, None] * _BIN + np.arange(-_BIN, _BLOCK + 2 * _BIN)
    theirs = theirs.clip(0, len(heard) - 1)
    windows = np.lib.stride_tricks.sliding_window_view(heard[theirs], _BLOCK, axis=1)
    equal = windows == written[ours][:, None]
    each, diagonals = np.arange(len(blocks)), equal.sum(axis=2).argmax(axis=1)
    seen = equal[each, diagonals].cumsum(axis=1)
    middles = (2 * seen > seen[:, -1:]).argmax(axis=1)
    return np.stack([ours[each, middles], theirs[each, diagonals + middles]], axis=1)
