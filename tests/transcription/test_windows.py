"""The rules for seams and for batches, on cases that no tiny model can be made to give."""

import itertools
from types import SimpleNamespace

import numpy as np

from seqwire_server.sessions.transcription.batches import Queue, Window
from seqwire_server.sessions.transcription.seams import find_seam


def collapsed(path):
    return [label for label, _ in itertools.groupby(path) if label]


def test_a_seam_keeps_each_token_once_though_the_windows_time_them_differently(rng):
    harmed_in_the_middle = 0
    for _ in range(300):
        places = np.cumsum(rng.integers(6, 9, 12))
        labels = rng.integers(1, 6, len(places))
        before, after = np.zeros((2, 110), np.int32)
        before[places], after[places + rng.integers(-2, 3, len(places))] = labels, labels
        seam = find_seam(before[:75], after, blank=0)
        assert 18 <= seam <= 57
        assert collapsed([*before[:seam], *after[seam:]]) == labels.tolist()
        harmed_in_the_middle += collapsed([*before[:37], *after[37:]]) != labels.tolist()
    assert harmed_in_the_middle > 30


def test_a_seam_in_a_pause_keeps_the_space():
    before, after = np.zeros((2, 100), np.int32)
    before[[30, 60, 90]], after[[30, 33, 90]] = [5, 1, 6], [5, 1, 6]
    seam = find_seam(before, after, blank=0)
    assert collapsed([*before[:seam], *after[seam:]]) == [5, 1, 6]


def test_a_batch_has_the_oldest_window_and_those_nearest_in_length():
    scorer = SimpleNamespace(
        per_second=1, can_pad=True, padded=lambda length: -(-length // 10) * 10
    )
    queue = Queue(scorer, batch_seconds=100, max_rows=64)
    for length in [18, 3, 30, 19, 4, 20, 30, 29, 28, 5]:
        queue.put(Window(np.zeros(length), False, False, None))
    taken = [queue.take() for _ in range(4)]
    assert [([len(each.samples) for each in batch], length) for batch, length in taken] == [
        ([18, 19, 20, 3], 20),
        ([30, 30], 30),
        ([4, 5], 10),
        ([29, 28], 30),
    ]
    assert queue.count == 0
