"""Calls that the client encodes by hand, and those that it remembers by their shapes."""

import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from seqwire._shared.operations import TABLE, Operation
from seqwire._tensor.encoding import encode
from seqwire.v1.call_pb2 import Call
from seqwire.v1.compute_pb2 import Command


@pytest.fixture
def sent(gpu, monkeypatch):
    """The session's calls, as the protobuf library reads them."""
    calls, send = [], gpu._link.send_encoded

    def spy(command, *others, **options):
        if (parsed := Command.FromString(command)).HasField("call"):
            calls.append(parsed.call)
        send(command, *others, **options)

    monkeypatch.setattr(gpu._link, "send_encoded", spy)
    return calls


@pytest.mark.parametrize("length", [0, 1, 20, 5000])
def test_a_call_is_the_message_that_protobuf_builds(gpu, sent, length):
    view, values = gpu.zeros(2 * length + 1)[1::2], np.arange(length, dtype=np.float32)
    result = view + values
    literal = {"dtype": "DATA_TYPE_FLOAT32", "shape": [length], "data": values.tobytes()}
    arguments = [
        {"name": "a", "tensor": view._operand()},
        {"name": "b", "tensor": {"literal": literal}},
    ]
    expected = {"operation": "add", "arguments": arguments, "results": [result._id]}
    assert sent[-1] == Command(call=expected).call
    assert result.numpy().tolist() == values.tolist()


def test_a_call_on_new_tensors_of_known_shapes_is_not_checked_again(gpu, monkeypatch):
    checked, check = [], Operation.check
    monkeypatch.setattr(Operation, "check", lambda *given: checked.append(1) or check(*given))
    total, one = gpu.tensor([0.0]), gpu.tensor([1.0])
    for _ in range(20_000):  # Handles grow from one byte to three.
        total = total + one
    assert total.item() == 20_000
    assert len(checked) == 3


def test_a_known_call_takes_the_operands_and_scalars_that_it_is_given(gpu):
    a, b = gpu.tensor([[1.0, 2.0], [3.0, 4.0]]), gpu.tensor([[5.0, 6.0], [7.0, 9.0]])
    for x, y in [(a, b), (b, a), (a.T, b), (b.T, a), (a[0], b[1]), (a[1], b[1])]:
        assert (x - y).numpy().tolist() == (x.numpy() - y.numpy()).tolist()
    assert [np.signbit((a * zero).numpy()).all() for zero in (0.0, -0.0)] == [False, True]
    for whole in (a, b):  # The rows of one tensor, so its handle comes twice.
        assert gpu.concatenate(whole).numpy().tolist() == whole.numpy().ravel().tolist()
    assert gpu.ops.subtract(b=a, a=b).numpy()[1, 1] == gpu.ops.subtract(a=b, b=a).numpy()[1, 1] == 5


def test_a_known_call_still_refuses_bad_operands(gpu, server):
    a, freed = gpu.zeros(2), gpu.zeros(2)
    a + freed
    freed.free()
    with seqwire.connect(server.address) as other:
        for operand, message in [
            (freed, "b is freed"),
            (other.zeros(2), "b is a tensor of another session"),
            (gpu.zeros(3), r"b.shape is \(3,\)"),
            (gpu.zeros(2, "float64"), "b.dtype is float64"),
        ]:
            with pytest.raises(seqwire.InvalidArgumentError, match=message):
                a + operand


def attributes(call):
    kinds = {each.name: (each, each.WhichOneof("value")) for each in call.arguments}
    plain = "real", "integer", "flag", "text"
    return {name: getattr(each, kind) for name, (each, kind) in kinds.items() if kind in plain}


@pytest.mark.parametrize("number", [1, -1, 63, 64, -64, -65, 2**31 - 1, 1 - 2**31])
def test_an_integer_is_encoded_as_protobuf_does(number):
    encoded = b"".join(encode(TABLE["concatenate"], {"axis": number}))
    expected = Call(operation="concatenate", arguments=[{"name": "axis", "integer": number}])
    assert Call.FromString(encoded) == expected


def test_each_step_takes_its_own_optimisers_present_settings(gpu, sent):
    layer = seqwire.Linear(gpu, 2, 2)
    first, second = seqwire.Adam(layer, eps=0.5), seqwire.Adam(layer, lr=0.25, decoupled=True)
    for lr in [0.5, 0.0, -0.0, 1, np.float32(0.125), 1e-3]:
        first.lr = lr
        first.step()
        second.step()
        assert repr(attributes(sent[-2]).get("lr", 1e-3)) == repr(float(lr))
        assert attributes(sent[-2])["eps"] == 0.5
        assert attributes(sent[-1]) == {"lr": 0.25, "weight_decay": 0, "decoupled": True}
    with refused("lr"):
        first.lr = -1.0
    assert first.lr == 1e-3


def test_an_attribute_that_equals_the_last_or_has_changed_in_place_is_checked(gpu, sent):
    layer, x = seqwire.Linear(gpu, 2, 2), gpu.zeros((1, 2))
    for _ in range(2):
        layer.forward(x, training=True)
        with refused("training"):
            layer.forward(x, training=1.0)
    axis, operation = np.array(1), TABLE["concatenate"]
    for axis[...] in (1, 2):
        call = Call.FromString(b"".join(encode(operation, {"axis": axis})))
        assert attributes(call) == {"axis": axis}


def test_a_layers_later_calls_are_checked_like_its_first(gpu, server):
    rnn, ctc = seqwire.Rnn(gpu, "gru", 2, 3), seqwire.Ctc(gpu)
    for frames in (5, 6, 20_000):
        run = rnn.forward(np.ones((frames, 2, 2), np.float32), [frames, 2], training=True)
        assert ctc.loss(run.y, [[1], [2, 1]]).grad.shape == (frames, 2, 3)
        with refused("x.shape"):
            rnn.forward(np.ones((frames, 2, 3), np.float32), [frames, 2])
        with refused("h.shape"):
            rnn.forward(np.ones((frames, 2, 2), np.float32), [frames, 2], np.ones(3))
        with refused("dy.shape"):
            run.backward(run.y[1:])
        with refused("reduction"):
            ctc.loss(run.y, [[1], [2, 1]], reduction="max")
        with refused("labels[1][0]"):
            ctc.loss(run.y, [[1], [1.5, 1]])
    with seqwire.connect(server.address) as other, refused("dy", "NOT_FOUND"):
        run.backward(other.zeros(run.y.shape))
    ctc.set(blank=3)
    with refused("blank"):
        ctc.loss(run.y, [[1], [2, 1]])


def test_label_lists_are_left_as_they_were(gpu):
    labels = [[1], [2, 1]]
    seqwire.Ctc(gpu).loss(gpu.zeros((4, 2, 3)), labels)
    assert labels == [[1], [2, 1]]
