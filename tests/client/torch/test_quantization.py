"""Eager-mode quantization does to the drop-in modules what it does to torch.nn's, or warns."""

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.nn.utils import parametrizations

from helpers.compare import TOLERANCE
from helpers.twins import HIDDEN, PROJECTED, assert_match, batch, twins

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:torch.quantize_per"),
    pytest.mark.filterwarnings("error:seqwire"),
]
DYNAMIC = quantization.default_dynamic_qconfig


def model(rnn):
    torch.manual_seed(0)
    return nn.ModuleDict({"encoder": nn.Sequential(rnn), "head": nn.Linear(HIDDEN, 2)})


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize(
    "request_for",
    [
        pytest.param(lambda rnn: {}, id="default"),
        pytest.param(lambda rnn: {"dtype": torch.float16}, id="float16"),
        pytest.param(lambda rnn: {"inplace": True}, id="in place"),
        pytest.param(lambda rnn: {"qconfig_spec": {nn.LSTM, nn.GRU}}, id="PyTorch's type"),
        pytest.param(lambda rnn: {"qconfig_spec": {type(rnn)}}, id="its own type"),
        pytest.param(lambda rnn: {"qconfig_spec": {"encoder.0"}}, id="its name"),
        pytest.param(lambda rnn: {"qconfig_spec": {"encoder"}}, id="its parent's name"),
    ],
)
def test_quantize_dynamic_gives_pytorchs_module(gpu, name, request_for):
    def quantized(rnn):
        return quantization.quantize_dynamic(model(rnn.float()), **request_for(rnn)).encoder[0]

    ours, theirs = twins(gpu, name, num_layers=2, bidirectional=True)
    with pytest.warns(UserWarning, match=f"{name} 'encoder.0' .* does not use the server"):
        actual = quantized(ours)
    expected = quantized(theirs)
    assert type(actual) is type(expected)
    assert_match(actual(batch().float()), expected(batch().float()), 0)
    assert ours._placement.session is gpu
    assert not hasattr(ours, "qconfig")


def test_the_original_model_stays_and_a_shared_module_is_quantized_in_each_place(gpu):
    rnn = twins(gpu)[0].float()
    original = nn.Sequential(nn.Sequential(rnn), nn.Sequential(rnn))
    with pytest.warns(UserWarning, match="does not use the server"):
        quantized = quantization.quantize_dynamic(original)
    assert [type(part[0]) for part in quantized] == [torch.ao.nn.quantized.dynamic.LSTM] * 2
    assert [part[0] for part in original] == [rnn, rnn]


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        pytest.param("LSTM", {nn.Linear}, id="not asked for"),
        pytest.param("LSTM", {"": DYNAMIC, nn.LSTM: None}, id="left out by type"),
        pytest.param("GRU", {nn.GRU: DYNAMIC, "encoder.0": None}, id="left out by name"),
        pytest.param("RNN", {""}, id="no quantized form"),
    ],
)
def test_what_pytorch_leaves_alone_stays_on_the_server(gpu, name, spec):
    for rnn in twins(gpu, name):
        assert type(quantization.quantize_dynamic(model(rnn.float()), spec).encoder[0]) is type(rnn)


@pytest.mark.parametrize(
    ("options", "change"),
    [
        pytest.param({"proj_size": PROJECTED}, nn.Module.float, id="projected"),
        pytest.param({"bias": False}, nn.Module.float, id="no biases"),
        pytest.param({}, nn.Module.double, id="float64"),
        pytest.param(
            {}, lambda m: parametrizations.weight_norm(m.float(), "weight_hh_l0"), id="weight_norm"
        ),
    ],
)
def test_what_pytorch_cannot_quantize_stays_with_a_warning(gpu, options, change):
    ours, theirs = twins(gpu, **options)
    with pytest.warns(UserWarning, match="LSTM 'encoder.0' is not quantized"):
        kept = quantization.quantize_dynamic(model(change(ours)), inplace=True).encoder[0]
    assert kept is ours
    assert_match(kept.double()(batch()), theirs(batch()), TOLERANCE["float32"])


def test_static_quantization_warns_unless_the_module_is_left_out(gpu):
    whole = model(twins(gpu)[0].float())
    whole.qconfig = quantization.default_qconfig
    with pytest.warns(UserWarning, match="LSTM 'encoder.0' is not quantized"):
        quantization.prepare(whole)
    whole.encoder[0].qconfig = None
    assert type(quantization.prepare(whole).encoder[0]) is type(whole.encoder[0])
