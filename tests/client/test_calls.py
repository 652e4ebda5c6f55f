"""Calls that the client encodes by hand, and those that it remembers by their shapes."""

import numpy as np
import pytest

import seqwire
from seqwire._shared.operations import Operation
from seqwire.v1.compute_pb2 import Command


@pytest.fixture
def sent(gpu, monkeypatch):
    """The session's calls, as the protobuf library reads them."""
    calls, send = [], gpu._link.send_encoded

    def spy(command):
        calls.append(Command.FromString(command).call)
        send(command)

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
