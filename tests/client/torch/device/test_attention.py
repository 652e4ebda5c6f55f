"""`scaled_dot_product_attention`, and the layers that PyTorch builds on it."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attention

from helpers.torch_device import assert_like_the_cpu, assert_same_results, moved, with_gradients
from seqwire.torch._device.calls import ops

PADDING = torch.arange(5) >= torch.tensor([[5], [3]])
FUTURE = torch.ones(5, 5, dtype=torch.bool).triu(1)


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        pytest.param([(5, 3), (6, 3), (6, 2)], {"scale": 2.0}, id="matrices"),
        pytest.param([(2, 4, 5, 3), (1, 1, 6, 3), (2, 1, 6, 2)], {}, id="broadcast"),
        pytest.param([(2, 4, 5, 3), (2, 4, 6, 3), (2, 4, 6, 3), (4, 5, 6)], {}, id="learnt mask"),
        pytest.param([(2, 3, 4, 5, 3)] * 3 + [(2, 1, 1, 1, 5)], {}, id="five axes"),
        pytest.param([(2, 4, 5, 3), (2, 2, 6, 3), (2, 2, 6, 3)], {"enable_gqa": True}, id="gqa"),
        pytest.param([(4, 5, 3), (2, 6, 3), (1, 6, 3)], {"enable_gqa": True}, id="uneven gqa"),
        pytest.param([(2, 7, 3), (2, 4, 3), (2, 4, 3)], {"is_causal": True}, id="causal"),
    ],
)
def test_shapes(device, shapes, options):
    assert_like_the_cpu(device, lambda *given: attention(*given, **options), *leaves(*shapes))


def test_a_row_without_keys_gives_zeros(device):
    assert_like_the_cpu(device, attention, *leaves(*[(2, 1, 5, 3)] * 3), FUTURE)


def test_it_is_one_call_each_way_and_then_cached(device, monkeypatch):
    calls = []
    for name in ("attention", "attention_backward"):
        entry = getattr(ops, name)
        monkeypatch.setattr(ops, name, lambda *x, n=name, f=entry: calls.append(n) or f(*x))
    assert_like_the_cpu(device, attention, *leaves(*[(2, 1, 5, 3)] * 3))
    assert calls == ["attention", "attention_backward"]


def test_dropout_is_seeded_and_the_same_going_backward(device):
    q, k = moved(leaves((2, 2, 40, 3), (2, 2, 30, 3)), device)
    v = torch.eye(30, device=device).repeat(2, 2, 1, 1).requires_grad_()
    torch.manual_seed(1)
    first, second = (attention(q, k, v, dropout_p=0.25) for _ in range(2))
    torch.manual_seed(1)
    found = with_gradients(lambda *given: attention(*given, dropout_p=0.25), [q, k, v])
    assert torch.equal(found[0], first)
    assert not torch.equal(first, second)

    kept = first.cpu() != 0  # With these values, the result is the weights.
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.03)
    expected = with_gradients(
        lambda q, k, v: ((q @ k.mT / 3**0.5).softmax(3) * kept / 0.75) @ v,
        [each.detach().cpu().requires_grad_() for each in (q, k, v)],
    )
    assert_same_results(found, expected)


@pytest.mark.parametrize(
    "masks",
    [{}, {"key_padding_mask": PADDING}, {"attn_mask": FUTURE, "key_padding_mask": PADDING}],
    ids=len,
)
@pytest.mark.parametrize(
    "options", [{}, {"need_weights": False}, {"average_attn_weights": False}], ids=str
)
def test_the_fast_path_of_multihead_attention(device, masks, options):
    layer, x = nn.MultiheadAttention(8, 2, batch_first=True).eval(), torch.randn(2, 5, 8)
    with torch.no_grad():
        expected = layer(x, x, x, **masks, **options)
        given, masks = moved(([x] * 3, masks), device)
        assert_same_results(layer.to(device)(*given, **masks, **options), expected)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor is True")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}], ids=str)
def test_a_transformer_in_evaluation(device, mode, options):
    model = nn.Transformer(8, 2, 2, 1, 16, batch_first=True, **options).eval()
    masks = {
        "src_key_padding_mask": PADDING,
        "memory_key_padding_mask": PADDING,
        "tgt_mask": FUTURE,
    }
    given, ours = torch.randn(2, 2, 5, 8).unbind(), copy.deepcopy(model).to(device)
    expected = model(*given, **masks)
    with mode():
        for _ in range(2):
            assert_same_results(ours(*moved(given, device), **moved(masks, device)), expected)


def test_an_encoder_that_insists_on_nested_tensors_says_what_to_change(device):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 1, mask_check=False).eval().to(device)
    with torch.no_grad(), pytest.raises(NotImplementedError, match="enable_nested_tensor=False"):
        encoder(torch.zeros(2, 5, 8, device=device), src_key_padding_mask=PADDING.to(device))
