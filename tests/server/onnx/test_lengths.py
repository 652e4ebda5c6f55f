"""Padded batches: each item gets what onnxruntime gives it alone, or the runner says why not."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import seqwire
from helpers.graphs import Function, exported, finished, loaded, oracle, written
from seqwire_server.onnx import SequenceRunner

LENGTHS = np.array([41, 17, 7, 30])


def over_time(*layers):
    return Function(lambda x, net: net(x.transpose(1, 2)).transpose(1, 2), nn.Sequential(*layers))


def attended(x, mixing):
    q, k, v = mixing(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
    return functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


def joined_heads(x):
    """Time and batch each share an axis with something else, and attention is not recognised."""
    heads = x.unflatten(2, (2, 4)).transpose(1, 2).flatten(0, 1)
    mixed = (heads @ heads.transpose(1, 2)).softmax(2).square() @ heads
    return mixed.unflatten(0, (-1, 2)).transpose(1, 2).flatten(2)


FOLLOWED = {
    "padded convolutions": lambda: over_time(
        nn.Conv1d(8, 6, 5, 2, 2), nn.Conv1d(6, 6, 3, 1, 2, 2, 2)
    ),
    "group normalisation": lambda: over_time(nn.Conv1d(8, 6, 3), nn.GroupNorm(2, 6)),
    "pooling": lambda: over_time(nn.MaxPool1d(3, 2, 1), nn.AvgPool1d(3, 1, 1)),
    "padding and trimming": lambda: over_time(nn.ConstantPad1d((1, 2), 3.0), nn.Conv1d(8, 4, 4)),
    "every other frame": lambda: Function(lambda x: x[:, 1:-1:2].cumsum(1)),
    "statistics": lambda: Function(lambda x: x - x.mean(1, True) + x.amax(1, True) * x.softmax(1)),
    "attention": lambda: Function(attended, nn.Linear(8, 24)),
    "joined heads": lambda: Function(joined_heads),
    "recurrence": lambda: Function(lambda x, rnn: rnn(x)[0], nn.GRU(8, 5, 2, True, True, 0, True)),
}
DEFEATING = {
    "followed through the graph's slice": lambda x: x + x.flip(1),
    "followed through the graph's concatenate": lambda x: torch.cat([x, x], 1),
    "followed through the graph's average": lambda x: x - x.mean(0),
    "padding changes the graph's results": lambda x: x / x.size(1),
}


def prepared(tmp_path, module, axes=(0, 1)):
    path = exported(tmp_path, module, torch.randn(len(axes), 20, 8), axes)
    runner = SequenceRunner(*loaded(path), "x", "y")
    finished(runner.prepare())
    return runner, oracle(path)


def assert_each_is_as_alone(runner, peer, x, lengths):
    together, frames = finished(runner.run(x, lengths)), runner.output_lengths(lengths)
    for row, (length, count) in enumerate(zip(lengths, frames, strict=True)):
        [[alone]] = peer.run(None, {"x": x[row : row + 1, :length]})
        np.testing.assert_allclose(together[row, :count], alone, atol=2e-5, strict=True)


@pytest.mark.parametrize("name", FOLLOWED)
def test_padding_and_neighbours_change_nothing(rng, tmp_path, name):
    torch.manual_seed(0)
    runner, peer = prepared(tmp_path, FOLLOWED[name]())
    assert runner.obstacle is None
    x = rng.standard_normal((4, 48, 8), np.float32)
    x[np.arange(48) >= LENGTHS[:, None]] = 1e6
    assert_each_is_as_alone(runner, peer, x, LENGTHS)
    assert_each_is_as_alone(runner, peer, x[::-1], LENGTHS[::-1] - 1)  # On the same plan.
    assert_each_is_as_alone(runner, peer, x[1:2], LENGTHS[1:2])


def test_a_graph_for_one_item_takes_a_batch_row_by_row(rng, tmp_path):
    runner, peer = prepared(tmp_path, FOLLOWED["group normalisation"](), axes=(1,))
    assert_each_is_as_alone(runner, peer, rng.standard_normal((4, 48, 8), np.float32), LENGTHS)
    assert runner.output_lengths(np.array([0, 2, 3])).tolist() == [0, 0, 1]


@pytest.mark.parametrize("reason", DEFEATING)
def test_a_graph_that_defeats_the_masks_says_so_and_takes_full_lengths(rng, tmp_path, reason):
    runner, peer = prepared(tmp_path, Function(DEFEATING[reason]))
    assert reason in runner.obstacle
    x = rng.standard_normal((4, 48, 8), np.float32)
    with pytest.raises(seqwire.InvalidArgumentError, match=f"expected all 48, since .*{reason}"):
        finished(runner.run(x, LENGTHS))
    assert_each_is_as_alone(runner, peer, x[:1], np.array([48]))


def test_a_graph_with_a_mask_is_not_trusted_if_a_loud_item_changes_the_others(tmp_path):
    floored = """(float[B, T, 8] x, int64[B, T] mask) => (float[B, T, 8] y) {
        peak = ReduceMax(x)
        floor = Sub(peak, range)
        y = Max(x, floor)
    }"""
    path = written(tmp_path, floored, range=np.float32(8))
    runner = SequenceRunner(*loaded(path), "x", "y", "mask")
    finished(runner.prepare())
    assert "padding changes" in str(runner.obstacle)


def test_a_graph_of_one_length_is_refused(tmp_path):
    with pytest.raises(seqwire.InvalidArgumentError, match="a time that may vary"):
        prepared(tmp_path, Function(torch.relu), axes=(0,))
