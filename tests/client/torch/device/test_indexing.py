"""What PyTorch's samples leave out: indexes from the CPU, errors, waiting and printing."""

import pytest
import torch
from torch.nn import functional

from helpers.torch_device import assert_like_the_cpu
from seqwire.torch._device.state import STATE


@pytest.fixture
def x():
    return torch.randn(4, 5, 6, generator=torch.Generator().manual_seed(0), requires_grad=True)


@pytest.fixture
def never_reads(device, monkeypatch):
    """Calls a function, which fails if it waits for the server."""

    def run(function):
        with monkeypatch.context() as patch:
            for name in ("call", "sync"):
                patch.setattr(type(STATE.link), name, lambda *_: pytest.fail("it waited"))
            return function()

    return run


INDEXES = {
    "a list": [2, -1, 2],
    "lists apart": ([0, 1], slice(None), [[5], [2]]),
    "a tensor on the CPU": (..., torch.tensor([[1, 4], [0, 3]])),
    "int32 beside a number": (1, torch.tensor([4, 0], dtype=torch.int32)),
    "a mask on the CPU": (slice(None), torch.tensor([True, False, True, False, True])),
    "a mask beside a list": ([True, False, False, True], [1, 2]),
    "nothing": [],
    "true": True,
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_indexes_from_the_client(device, x, index):
    def assigned(x, value):
        y = x.clone()
        y[index] = value
        return y

    assert_like_the_cpu(device, lambda x: x[index], x)
    assert_like_the_cpu(device, lambda x: assigned(x, 2.5), x)
    assert_like_the_cpu(device, lambda x: assigned(x, x[index] * 2), x)


def masked(x, vector):
    """As wav2vec2 masks frames, features and padding."""
    y = x.clone()
    y[x[..., 0] > 0] = vector
    y[(x[:, :1] > 1).expand(x.shape)] = 0
    y[:, x[0, :, 0] < -1] = x[:, :1] * 2
    y[..., x[0, 0] > 1] = torch.tensor(3.0)
    return y


def test_assigning_by_masks(device, x):
    assert_like_the_cpu(device, masked, x, x[0, 0].detach().requires_grad_())
    with torch.inference_mode():
        assert_like_the_cpu(device, masked, x.detach(), x[0, 0].detach())


WITHOUT_WAITING = {
    "masks": lambda x, _: masked(x, x[0, 0]),
    "index": lambda x, index: x[index, :, [1]],
    "a mask on the CPU": lambda x, _: x[torch.tensor([True, False, True, True])],
    "embedding": lambda x, index: functional.embedding(index, x[0], padding_idx=0),
    "embedding_bag": lambda x, index: functional.embedding_bag(index[None], x[0], mode="max"),
    "one_hot": lambda x, index: functional.one_hot(index, 6) * x[0, 0],
    "gather": lambda x, index: x[0, 0].gather(0, index),
    "index_copy": lambda x, index: x.index_copy(0, index[:2], x[:2]),
    "masked_scatter": lambda x, _: x.masked_scatter(x > 0, x),
    "repeat_interleave": lambda x, index: x[:3].repeat_interleave(index, 0, output_size=6),
    "max": lambda x, _: x.max(1).values,
    "topk": lambda x, _: x.topk(2).values,
    "multinomial": lambda x, _: x[0].gather(1, x[0].softmax(1).multinomial(1)),
    "dropout": lambda x, _: functional.dropout(x),
}


@pytest.mark.parametrize("function", WITHOUT_WAITING.values(), ids=WITHOUT_WAITING)
def test_neither_pass_waits(device, never_reads, x, function):
    x, index = x.detach().to(device).requires_grad_(), torch.tensor([3, 0, 3], device=device)
    never_reads(lambda: function(x, index).sum().backward())
    assert x.grad.cpu().any()


def test_a_size_that_depends_on_the_data_waits(device, never_reads):
    with pytest.raises(pytest.fail.Exception, match="it waited"):
        never_reads(torch.ones(2, device=device).nonzero)


@pytest.mark.parametrize(
    ("words", "function"),
    [
        ("index.* with -7", lambda x, index: x[index - 7]),
        ("embedding.* with -1", lambda x, index: functional.embedding(index - 1, x)),
        ("index_select.* with 4", lambda x, index: x.index_select(0, index + 1)),
        ("scatter.* with 4", lambda x, index: x[:, 0].scatter(0, index + 1, 1.0)),
        ("index_put.* with 4", lambda x, index: x.index_put_([index + 1], x.new_ones(()))),
        ("with 3", lambda x, index: functional.one_hot(index, 3)),
        ("masked_scatter", lambda x, _: x.masked_scatter(x == 0, x[0])),
        ("output_size", lambda _, index: torch.repeat_interleave(index, output_size=2)),
        ("multinomial.*sum > 0", lambda x, _: x.multinomial(1)),
        ("no padding", lambda x, _: torch._assert_async(x.any(), "no padding")),
    ],
)
def test_bad_values_raise_at_the_next_read(device, never_reads, words, function):
    x, index = torch.zeros(4, 2, device=device), torch.tensor([0, 3], device=device)
    with pytest.raises(RuntimeError, match=words):
        (never_reads(lambda: function(x, index)), x.cpu())
    assert x[index].tolist() == [[0, 0], [0, 0]]


def test_a_tensor_on_the_cpu_takes_no_index_from_the_device(device):
    with pytest.raises(RuntimeError, match="same device"):
        torch.zeros(3)[torch.tensor([1], device=device)]


@pytest.mark.parametrize("largest", [False, True])
def test_orders_and_ranks_that_pytorch_defines(device, x, largest):
    assert_like_the_cpu(device, lambda x: x.sort(0, largest), x)
    assert_like_the_cpu(device, lambda x: x[0, 0, 0].sort(0, largest), x)
    assert_like_the_cpu(device, lambda x: x.round().sort(stable=True, descending=largest), x)
    assert_like_the_cpu(device, lambda x: x.topk(3, 1, largest), x)
    assert_like_the_cpu(device, lambda x: x.kthvalue(2, -1, largest), x)
    assert_like_the_cpu(device, lambda x: x[0, 0, 0].topk(1, 0, largest), x)
    assert_like_the_cpu(device, lambda x: x[0, 0, 0].kthvalue(1, 0, largest), x)


def test_sixteen_bit_statistics_do_not_overflow(device):
    x = torch.tensor([6e4, -2e4], dtype=torch.float16).repeat(500)
    for function in [torch.mean, torch.std, lambda x: (x / 100).norm(), lambda x: x.logsumexp(0)]:
        expected = function(x.double()).item()
        assert function(x.to(device)).item() == pytest.approx(expected, rel=1e-3)


def test_more_parts_than_one_call_takes(device):
    parts = torch.arange(10_050, device=device).split(1)
    assert torch.cat(parts).tolist() == [*range(10_050)]


PRINTED = {
    "floats": torch.tensor([[0.5, -2], [float("nan"), float("inf")]]),
    "large": torch.arange(60_000.0).view(200, 3, 100) / 7,
    "far apart": torch.tensor([1e-7, 1e9]),
    "bfloat16": torch.tensor([1.5, 0], dtype=torch.bfloat16),
    "integers": torch.arange(2000),
    "bool": torch.tensor([True, False]),
    "no axes": torch.tensor(3, dtype=torch.uint8),
    "empty": torch.zeros(0, 3),
    "a parameter": torch.nn.Parameter(torch.ones(2)),
}


@pytest.mark.parametrize("tensor", PRINTED.values(), ids=PRINTED)
def test_printing(device, tensor):
    def words(text):
        return "".join(text.split()).removeprefix("Parametercontaining:")

    ours = tensor.detach().to(device).requires_grad_(tensor.requires_grad)
    assert words(repr(ours)).replace(",device='seqwire:0'", "") == words(repr(tensor))
    assert "device='seqwire:0'" in str(ours)
    assert not tensor.requires_grad or "grad_fn=<MulBackward0>" in repr(ours * 2)
