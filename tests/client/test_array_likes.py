"""Values as people hold them, and the habits that they bring from NumPy and PyTorch."""

import collections
import copy
import pickle
import types

import numpy as np
import pytest
import torch

import seqwire
from helpers.compare import DTYPES, refused

X = np.random.default_rng(0).normal(size=(4, 3, 3))
LABELS = [[1], [], [2, 1]]


@pytest.mark.parametrize(
    "hold",
    [
        pytest.param(lambda gpu: tuple(map(tuple, LABELS)), id="tuples"),
        pytest.param(lambda gpu: collections.deque(LABELS), id="a deque"),
        pytest.param(lambda gpu: np.array(LABELS, object), id="an array of lists"),
        pytest.param(lambda gpu: [list(np.int16(row)) for row in LABELS], id="NumPy scalars"),
        pytest.param(lambda gpu: [np.array(row, ">u2") for row in LABELS], id="big-endian"),
        pytest.param(lambda gpu: [np.array(row, np.uint64) for row in LABELS], id="uint64"),
        pytest.param(lambda gpu: [torch.tensor(row) for row in LABELS], id="PyTorch"),
        pytest.param(lambda gpu: [gpu.tensor(row, "int32") for row in LABELS], id="resident"),
        pytest.param(lambda gpu: [[1], (), np.array([2.0, 1.0])], id="mixed"),
    ],
)
def test_label_sequences(gpu, hold):
    scores, flat = torch.tensor(X).log_softmax(2), torch.tensor([1, 2, 1])
    expected = torch.nn.functional.ctc_loss(scores, flat, [4] * 3, [1, 0, 2], reduction="none")
    np.testing.assert_allclose(seqwire.Ctc(gpu).loss(X, hold(gpu)).loss.numpy(), expected)


@pytest.mark.parametrize(
    ("argument", "last"),
    [
        ("labels[2][1]", np.array([2, 1.5])),
        ("labels[2][0]", [2**63]),
        ("labels[2].shape", [[2], [1]]),
        ("labels[2].dtype", "ab"),
        ("labels[2].dtype", {2, 1}),
    ],
)
def test_a_bad_label_sequence_is_named(gpu, argument, last):
    with refused(argument):
        seqwire.Ctc(gpu).loss(X, [[1], [], last])


def test_pytorch_tensors_that_require_gradients(gpu):
    theirs, ours = torch.nn.Linear(3, 2), seqwire.Linear(gpu, 3, 2)
    ours.load_state_dict(dict(theirs.named_parameters()))
    x = torch.ones(3, requires_grad=True) * 2
    np.testing.assert_allclose(ours.forward(x).y.numpy(), theirs(x).detach(), atol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorch_tensors_of_every_type_and_layout(gpu, dtype):
    whole = torch.tensor(100 * X).to(getattr(torch, dtype))
    for view in [whole, whole.mT[::2], whole[0].expand(2, 3, 3), whole[1, 2, 0], whole[:0]]:
        kept, widened = gpu.tensor(view), gpu.tensor(view, "float64")
        assert kept.dtype == dtype
        for tensor in (kept.astype("float64"), widened):
            np.testing.assert_array_equal(tensor.numpy(), view.double().numpy(), strict=True)


def test_objects_with_only_an_array_protocol(gpu):
    class Convertible:
        def __array__(self, dtype=None, copy=None):
            return X.T

    np.testing.assert_array_equal(gpu.tensor(Convertible()).numpy(), X.T)
    np.testing.assert_array_equal(gpu.tensor(exported(X.T)).numpy(), X.T)
    with refused("array"):
        gpu.tensor(exported(torch.ones(2, dtype=torch.bfloat16)))  # NumPy cannot import it.


def exported(array, device=(1, 0)):
    return types.SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=lambda: device)


def test_an_array_on_a_device_is_sent_to_the_cpu_first(gpu):
    device = "cuda" if torch.cuda.is_available() else "meta"
    tensors = [torch.ones(2, device=device, dtype=kind) for kind in (torch.float32, torch.bfloat16)]
    for array in [*tensors, exported(X, device=(2, 0))]:
        with refused("array") as caught:
            gpu.tensor(array)
        assert ".cpu()" in str(caught.value)


def test_tensors_within_a_list_do_not_disguise_an_earlier_failure(gpu):
    tensor = gpu.tensor(1.0)
    seqwire.Embedding(gpu, 2, 3).forward(9)
    with refused("x") as caught:
        gpu.tensor([tensor, tensor])
    assert caught.value.operation == "layer_forward"


def test_a_scalar_is_formatted_as_its_number(gpu):
    loss = gpu.tensor(1.5)
    assert (f"{loss:.2f}", f"{loss}") == ("1.50", repr(loss))


def test_comparing_with_a_number_is_not_silently_false(gpu):
    zero = gpu.zeros(())
    for other in [0, np.float32(0), np.zeros(())]:
        with pytest.raises(TypeError, match="item"):
            _ = zero == other
    assert zero in [None, gpu.zeros(()), zero]
    assert zero in {zero}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_pickling_says_what_to_do_instead(gpu, duplicate):
    for thing in [gpu, gpu.zeros(2), seqwire.Linear(gpu, 3, 2)]:
        with pytest.raises(TypeError, match="state_dict"):
            duplicate(thing)


@pytest.mark.parametrize("symbol", ["+=", "-=", "*=", "/=", "@="])
def test_an_array_is_updated_in_place_by_a_tensor(gpu, symbol):
    values, whole = np.array([[1.0, 2], [3, 4]]), np.arange(6.0).reshape(3, 2)
    expected = whole.copy()
    exec(f"a {symbol} b", {"a": expected[1:], "b": values})
    exec(f"a {symbol} b", names := {"a": (view := whole[1:]), "b": gpu.tensor(values)})
    assert names["a"] is view
    np.testing.assert_array_equal(whole, expected)


def test_so_is_one_of_pytorchs(gpu):
    total = same = torch.ones(2)
    for _ in range(20):  # Python rewrites the instructions of a hot loop.
        total += gpu.tensor([1, 2], "float32")
    assert (total is same, same.tolist()) == (True, [21, 41])


def test_other_operators_keep_their_results(gpu):
    array, tensor, number = np.ones(2), gpu.tensor(np.ones(2)), 1
    number += tensor
    for result in (array + tensor, torch.ones(2) + tensor, number):
        assert isinstance(result, seqwire.Tensor)
        assert result.numpy().tolist() == [2, 2]
    assert (type(np.add(array, tensor)), array.tolist()) == (np.ndarray, [1, 1])


@pytest.mark.parametrize("function", [torch.as_tensor, torch.tensor, torch.exp, torch.stack])
def test_pytorch_is_told_where_the_values_are(gpu, function):
    tensor = gpu.zeros((2, 3, 4))
    with pytest.raises(TypeError, match=r"on the server; pass its numpy\(\)"):
        function([tensor] if function is torch.stack else tensor)
