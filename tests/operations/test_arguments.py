"""A bad argument gets an error that names it, and the session carries on."""

from types import SimpleNamespace

import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from seqwire import Adam, Ctc, Dropout, Embedding, Linear, Rnn, Sgd

X = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
LABELS = [[1], [2, 1]]


@pytest.fixture
def s(gpu):
    """Things to misuse."""
    rnn, linear, embedding = Rnn(gpu, "lstm", 3, 5), Linear(gpu, 3, 2), Embedding(gpu, 4, 2)
    return SimpleNamespace(
        gpu=gpu, x=gpu.tensor(X), ctc=Ctc(gpu), rnn=rnn, linear=linear, embedding=embedding
    )


def table(rows):
    return pytest.mark.parametrize(("argument", "call"), rows, ids=[name for name, _ in rows])


@table(
    [
        ("shape", lambda s: s.gpu.zeros((2, -1))),
        ("shape", lambda s: s.gpu.zeros((2**32, 2**32))),
        ("shape", lambda s: s.gpu.zeros((1,) * 9)),
        ("shape", lambda s: s.gpu.zeros(2.5)),
        ("shape", lambda s: s.gpu.zeros(np.array(2.5))),
        ("dtype", lambda s: s.gpu.zeros(2, "uint16")),
        ("array", lambda s: s.gpu.tensor([[1], [2, 3]])),
        ("array.dtype", lambda s: s.gpu.tensor([object()])),
        ("array.dtype", lambda s: s.gpu.tensor([1j])),
        ("array[1]", lambda s: s.gpu.tensor([1, 2**31], "int32")),
        ("n", lambda s: s.gpu.seed(-1)),
        ("index[1]", lambda s: s.x[0, 2]),
        ("index[0]", lambda s: s.x[[0, 1]]),
        ("index[0]", lambda s: s.x[::0]),
        ("index", lambda s: s.x[0, 0, 0, 0]),
        ("axes", lambda s: s.x.permute(0, 1, 1)),
        ("shape", lambda s: s.x.reshape(5, -1)),
        ("tensor.shape", lambda s: s.x.item()),
        ("source.shape", lambda s: s.x.copy_from(np.ones(2))),
        ("source.dtype", lambda s: s.x.copy_from(s.x.astype("float64"))),
        ("b.shape", lambda s: s.x + np.ones(2)),
        ("b.shape", lambda s: s.x @ s.x),
        ("b.dtype", lambda s: s.x * s.x.astype("int32")),
        ("a.dtype", lambda s: s.x.astype("int32") / 2),
        ("len(parts)", lambda s: s.gpu.concatenate([])),
        ("parts[1].shape", lambda s: s.gpu.concatenate([s.x, s.x.T])),
        ("axis", lambda s: s.gpu.concatenate([s.x], 3)),
        ("gpu", lambda s: Ctc(None)),
        ("input", lambda s: Ctc(s.gpu, input="softmax")),
        ("option", lambda s: s.ctc.set(colour=1)),
        ("blank", lambda s: Ctc(s.gpu, blank=3).loss(X, LABELS)),
        ("x.shape", lambda s: s.ctc.loss(X[0], LABELS)),
        ("x.dtype", lambda s: Ctc(s.gpu, dtype="float64").loss(s.x, LABELS)),
        ("len(labels)", lambda s: s.ctc.loss(X, [[1]])),
        ("labels[1][0]", lambda s: s.ctc.loss(X, [[1], [1.5]])),
        ("label_lengths", lambda s: s.ctc.loss(X, [1, 2])),
        ("label_lengths[0]", lambda s: s.ctc.loss(X, LABELS, None, [2, 1])),
        ("label_lengths.shape", lambda s: s.ctc.loss(X, LABELS, None, [1])),
        ("input_lengths.shape", lambda s: s.ctc.loss(X, LABELS, [4])),
        ("reduction", lambda s: s.ctc.loss(X, LABELS, reduction="max")),
        ("hidden_size", lambda s: Rnn(s.gpu, "lstm", 3, 0)),
        ("dropout", lambda s: Rnn(s.gpu, "lstm", 3, 5, dropout=1.5)),
        ("x.shape", lambda s: s.rnn.forward(X[..., :2])),
        ("x.dtype", lambda s: s.rnn.forward(s.x.astype("float16"))),
        ("lengths.shape", lambda s: s.rnn.forward(X, [4, 4, 4])),
        ("lengths[1]", lambda s: s.rnn.forward(X, [4, 2.5])),
        ("c.shape", lambda s: s.rnn.forward(X, c=np.zeros((2, 5)))),
        ("dy.shape", lambda s: s.rnn.forward(X, training=True).backward(X)),
        ("x.shape", lambda s: s.linear.forward(X.T)),
        ("dy.shape", lambda s: s.linear.forward(X, training=True).backward(X)),
        ("x.dtype", lambda s: s.embedding.forward(s.x)),
        ("padding_idx", lambda s: Embedding(s.gpu, 4, 2, padding_idx=4)),
        ("p", lambda s: Dropout(s.gpu, np.nan)),
        ("parts[0]", lambda s: Adam([s.ctc])),
        ("the number of parameters", lambda s: Adam([])),
        ("gradient[0].shape", lambda s: Sgd([(s.x, s.x[0])])),
    ]
)
def test_what_the_client_can_see_raises_at_the_call(s, argument, call):
    with refused(argument) as caught:
        call(s)
    assert caught.value.operation
    np.testing.assert_array_equal(s.x.numpy(), X)


@pytest.mark.parametrize(
    ("operation", "argument", "got", "call"),
    [
        ("ctc_loss", "labels[1][1]", 3, lambda s: s.ctc.loss(X, [[1], [2, 3]])),
        ("ctc_loss", "labels[1][0]", -1, lambda s: s.ctc.loss(X, [[], [-1]])),
        ("ctc_loss", "labels[0][0]", 0, lambda s: s.ctc.loss(X, [[0], [1]])),
        ("ctc_loss", "labels[1][0]", 2**32 + 1, lambda s: s.ctc.loss(X, [[1], [2**32 + 1]])),
        ("ctc_loss", "labels[1][0]", 9, lambda s: s.ctc.loss(X, s.gpu.tensor([[1], [9]]))),
        ("ctc_loss", "input_lengths[1]", 5, lambda s: s.ctc.loss(X, LABELS, [4, 5])),
        ("ctc_loss", "input_lengths[0]", -1, lambda s: s.ctc.loss(X, LABELS, [-1, 4])),
        ("ctc_loss", "label_lengths[1]", 2, lambda s: s.ctc.loss(X, [[1], [2]], None, [1, 2])),
        ("ctc_loss", "label_lengths[0]", -1, lambda s: s.ctc.loss(X, [1, 2], None, [-1, 2])),
        ("ctc_loss", "sum(label_lengths)", 1, lambda s: s.ctc.loss(X, [1, 2], None, [1, 0])),
        (
            "ctc_loss",
            "label_lengths[1]",
            2,
            lambda s: s.ctc.set(max_label_length=1).loss(X, LABELS),
        ),
        ("rnn_forward", "lengths[1]", 5, lambda s: s.rnn.forward(X, [4, 5])),
        ("rnn_forward", "lengths[0]", -1, lambda s: s.rnn.forward(X, s.gpu.tensor([-1, 4]))),
        ("layer_forward", "x[0][1]", 4, lambda s: s.embedding.forward([[3, 4]])),
        ("layer_forward", "x[0]", -1, lambda s: s.embedding.forward(s.gpu.tensor([-1], "int32"))),
    ],
)
def test_bad_values_raise_at_the_next_read(s, operation, argument, got, call):
    call(s)
    with refused(argument) as caught:
        s.x.numpy()
    assert (caught.value.operation, caught.value.got) == (operation, str(got))
    assert caught.value.expected
    np.testing.assert_array_equal(s.x.numpy(), X)


def test_decode_checks_its_lengths(s):
    with refused("input_lengths[1]"):
        s.ctc.decode(X, [4, 5])
    assert [best.labels for [best] in s.ctc.decode(X)] == [[2], [2]]


@table(
    [
        ("tensor", lambda s: (s.x.free(), s.x.numpy())),
        ("x", lambda s: (s.x.free(), s.rnn.forward(s.x))),
        ("Rnn", lambda s: (s.rnn.close(), s.rnn.forward(X))),
        ("Linear", lambda s: (s.linear.close(), s.linear.state_dict())),
        ("Ctc", lambda s: (s.ctc.close(), s.ctc.loss(X, LABELS))),
    ]
)
def test_what_was_freed_is_not_found(s, argument, call):
    with refused(argument, "NOT_FOUND"):
        call(s)


def test_a_tensor_of_another_session_is_not_found(s, server):
    with seqwire.connect(server.address) as other, refused("x", "NOT_FOUND"):
        s.rnn.forward(other.tensor(X))
