"""A batch that crosses the wire without its padding."""

import numpy as np
import pytest

import seqwire
from helpers.compare import assert_same, refused
from helpers.recurrent import PATHS, gradients, ragged
from seqwire._tensor.host import HostArray
from seqwire.v1.compute_pb2 import Command

FRAMES, BATCH, INPUT = 50, 41, 333  # Frames straddle the chunks.


def padded_batch(rng, lengths, batch_first=False):
    x = rng.standard_normal((FRAMES, BATCH, INPUT), np.float32)
    x[np.arange(FRAMES)[:, None] >= lengths] = np.nan
    return x.transpose(1, 0, 2) if batch_first else x


def train(rnn, x, lengths):
    rnn.zero_grad()
    run = rnn.forward(x, lengths, training=True)
    grads = run.backward(run.y)
    return {"y": run.y, "h": run.h, "c": run.c, "dx": grads.x, "dh": grads.h} | gradients(rnn)


def sent_bytes(gpu, work):
    with gpu.profile() as profile:
        work()
    return profile.total.sent_bytes


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("batch_first", "dtype"), [(False, "float32"), (True, "float16")])
def test_host_and_resident_batches_give_the_same_bytes(gpu, rng, path, batch_first, dtype):
    options = {"bidirectional": True, "batch_first": batch_first, "dtype": dtype, **path}
    rnn = seqwire.Rnn(gpu, "lstm", INPUT, 100, **options)
    descending = np.linspace(FRAMES, 22, BATCH).astype(int)
    for lengths in [ragged(rng, BATCH, FRAMES), descending, ragged(rng, BATCH, 2), [0] * BATCH]:
        x = padded_batch(rng, lengths, batch_first)
        assert_same(train(rnn, x, lengths), train(rnn, gpu.tensor(x, dtype), lengths))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("given", ["<f2", "<f4", ">f4", "<f8", "<i2"])
def test_a_batch_is_converted_in_chunks_as_it_is_whole(gpu, rng, dtype, given):
    rnn = seqwire.Rnn(gpu, "gru", INPUT, 4, dtype=dtype)
    x = (3 * rng.standard_normal((FRAMES, BATCH, INPUT))).astype(given)
    descending = np.linspace(FRAMES, 22, BATCH).astype(int)
    for lengths in [None, descending, ragged(rng, BATCH, FRAMES), [0] * BATCH]:
        whole = rnn.forward(gpu.tensor(x, dtype), lengths).y
        assert_same({"y": rnn.forward(x, lengths).y}, {"y": whole})


def test_padding_stays_at_home(gpu, rng):
    rnn, lengths = seqwire.Rnn(gpu, "lstm", INPUT, 100, bidirectional=True), np.arange(BATCH)
    x = padded_batch(rng, lengths)
    real_bytes = lengths.sum() * INPUT * 4
    assert real_bytes < sent_bytes(gpu, lambda: rnn.forward(x, lengths)) < real_bytes + 4096


@pytest.mark.parametrize("wrong", [-1, FRAMES + 1, 2**63 - 1, -(2**63)])
def test_a_length_out_of_range_is_named(gpu, rng, wrong):
    rnn, lengths = seqwire.Rnn(gpu, "lstm", INPUT, 100, bidirectional=True), np.arange(BATCH)
    x, lengths[3] = padded_batch(rng, lengths), wrong
    with refused("lengths[3]"):
        rnn.forward(x, lengths).y.numpy()


def test_a_pass_holds_as_much_as_a_padded_one(gpu, rng):
    rnn, lengths = seqwire.Rnn(gpu, "lstm", INPUT, 100, bidirectional=True), np.arange(BATCH)
    x = padded_batch(rng, lengths)
    run = rnn.forward(gpu.tensor(x), lengths, training=True)
    expected = gpu.info().session_bytes
    run = rnn.forward(x, lengths, training=True)  # noqa: F841
    assert gpu.info().session_bytes == expected


def test_a_program_keeps_the_batch_as_a_constant(gpu, rng):
    rnn, lengths = seqwire.Rnn(gpu, "lstm", INPUT, 100, bidirectional=True), np.arange(BATCH)
    x = padded_batch(rng, lengths)
    with gpu.record() as program:
        run = rnn.forward(x, lengths, training=True)
        dx = run.backward(run.y).x
    expected = train(rnn, gpu.tensor(x), lengths)["dx"]
    for _ in range(3):
        program.run()
        assert_same({"dx": dx}, {"dx": expected})


class TestTheProtocol:
    RESULTS = {"result_run": 1001, "result_y": 1002, "result_h": 1003, "result_c": 1004}  # noqa: RUF012

    @pytest.fixture
    def rnn(self, gpu):
        return seqwire.Rnn(gpu, "lstm", 2, 100, bidirectional=True)

    def forward(self, gpu, rnn, rows, lengths, frames):
        given = None if lengths is None else HostArray("lengths", lengths, "int64")._operand()
        fields = {"x": rows._operand(), "lengths": given, "packed_frames": frames, **self.RESULTS}
        gpu._link.send(Command(rnn_forward={"layer": rnn._id, "training": True, **fields}))

    def test_rows_go_by_frame_and_then_longest_first(self, gpu, rnn, rng):
        x, lengths = rng.standard_normal((4, 3, 2), np.float32), [1, 3, 1]
        rows = gpu.tensor([x[0, 1], x[0, 0], x[0, 2], x[1, 1], x[2, 1]])
        self.forward(gpu, rnn, rows, lengths, 4)
        expected = rnn.forward(x, lengths, training=True).y
        y = gpu.zeros(expected.shape)
        gpu._link.send(Command(copy={"target": y._operand(), "source": {"handle": 1002}}))
        assert_same({"y": y}, {"y": expected})

    @pytest.mark.parametrize(
        ("shape", "lengths", "frames", "argument"),
        [
            ((4, 2), [1, 2], 2, "x.shape"),
            ((2, 2), [1, 2], 2, "x.shape"),
            ((3, 3), [1, 2], 2, "x.shape"),
            ((2, 2, 2), [1, 2], 2, "x.shape"),
            ((3, 2), [1, 2], 2**30, "x.shape"),
            ((3, 2), None, 2, "lengths"),
            ((3, 2), [[1, 2]], 2, "lengths"),
            ((3, 2), [1, 2], 1, "lengths[1]"),
            ((3, 2), [4, -1], 4, "lengths[1]"),
            ((3, 2), [1, 2], -1, "packed_frames"),
        ],
    )
    def test_what_does_not_fit_is_refused(self, gpu, rnn, shape, lengths, frames, argument):
        self.forward(gpu, rnn, gpu.zeros(shape), lengths, frames)
        with refused(argument):
            gpu.sync()

    def test_the_rows_may_be_reused_before_the_backward_pass(self, gpu, rnn):
        self.forward(gpu, rnn, rows := gpu.tensor(np.ones((3, 2), np.float32)), [1, 2], 2)
        rows.copy_from(np.nan)
        results = {"result_dx": 1005, "result_dh": 1006, "result_dc": 1007}
        gpu._link.send(Command(rnn_backward={"run": 1001, "dy": {"handle": 1002}, **results}))
        found = gradients(rnn)
        assert_same(found, {name: train(rnn, np.ones((2, 2, 2)), [1, 2])[name] for name in found})
