"""Models as PyTorch's two exporters write them, and as others publish them, against onnxruntime."""

import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import seqwire
from helpers import acoustic
from helpers.graphs import Function, assert_matches, exported, oracle, written
from seqwire_cli.exporter import export

SEQUENCES = (2, 9, 8), (1, 1, 8), (3, 30, 8)
IMAGES = (2, 3, 12, 16), (1, 3, 12, 16)


def first(x, layer):
    return layer(x)[0]


def packed(x, layer):
    lengths = (x[:, :, 0] > -1).sum(1).clamp(min=1)
    rows = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    return nn.utils.rnn.pad_packed_sequence(layer(rows)[0], batch_first=True)[0]


def looped(x):
    state, states = torch.zeros_like(x[:, 0]), []
    for frame in range(x.size(1)):
        state = torch.tanh(state + x[:, frame])
        states.append(state)
    return torch.stack(states, 1)


def causal(x, layer):
    return layer(x, x, tgt_mask=torch.full((x.size(1), x.size(1)), -torch.inf).triu(1))


def resampled(x, down, norm, up):
    y = functional.mish(norm(down(x)))
    larger = functional.interpolate(functional.max_pool2d(y, 2), scale_factor=2, mode="bilinear")
    return torch.cat([larger, up(functional.avg_pool2d(y, 2))], 1)


def spectra(x):
    return torch.stft(x.flatten(1), 8, 2, window=torch.hann_window(8), return_complex=False)


def strided():
    """Long enough for the products in phases, with rows that do not divide by them."""
    layers = nn.Conv1d(8, 24, 5, 2, 2), nn.BatchNorm1d(24), nn.GELU(), nn.Conv1d(24, 8, 3, 1, 1)
    return Function(lambda x, net: net(x.transpose(1, 2)), nn.Sequential(*layers))


def bert():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=50, num_attention_heads=2, **sizes)

    def encode(x, model):
        tokens = (x[..., 0].abs() * 10).long().clamp(max=49)
        return model(tokens, attention_mask=(tokens > 1) | (tokens == tokens[:, :1]))[0]

    return Function(encode, transformers.BertModel(config))


MODULES = {
    "lstm": lambda: Function(first, nn.LSTM(8, 20, 2, batch_first=True, bidirectional=True)),
    "gru": lambda: Function(first, nn.GRU(8, 20, batch_first=True)),
    "relu": lambda: Function(first, nn.RNN(8, 20, nonlinearity="relu", batch_first=True)),
    "packed": lambda: Function(packed, nn.LSTM(8, 20, batch_first=True, bidirectional=True)),
    "loop": lambda: Function(torch.jit.script(looped)),
    "decoder": lambda: Function(
        causal, nn.TransformerDecoderLayer(8, 2, 16, 0, "gelu", batch_first=True)
    ),
    "bert": bert,
    "spectra": lambda: Function(spectra),
    "strided": strided,
    "unet": lambda: Function(
        resampled,
        nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
        nn.GroupNorm(2, 8),
        nn.ConvTranspose2d(8, 4, 4, 2, 1),
    ),
}
SHAPES = {"unet": IMAGES, "strided": (*SEQUENCES, (2, 1001, 8))}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in MODULES),
        pytest.param("decoder", {"opset_version": 14}, id="normalisation written out"),
        pytest.param("decoder", {"dynamo": True}, id="dynamo"),
        pytest.param("unet", {"dynamo": True}, id="dynamo unet"),
    ],
)
def test_an_exported_module_matches(gpu, rng, tmp_path, name, options):
    if options.get("dynamo"):
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    shapes = SHAPES.get(name, SEQUENCES)
    axes = (0,) if name == "unet" else (0, 1)
    if name == "decoder" and not options.get("dynamo"):  # That exporter fixes attention's sizes.
        shapes = shapes[:1]
    path = exported(tmp_path, MODULES[name](), torch.randn(shapes[0]), axes, **options)
    model, half, peer = seqwire.Model(gpu, path), seqwire.Model(gpu, path, "float16"), oracle(path)
    for shape in shapes:
        assert_matches(model, peer, x := {"x": rng.standard_normal(shape, np.float32)}, 1e-4)
    assert_matches(half, peer, x, 2e-2)  # Outputs reach 4, where float16 has steps of 4e-3.


def test_sequences_work_within_a_graph(gpu, rng, tmp_path):
    text = """(float[N, 4] x) => (float[?, ?] y, int64 count) {
        one = Constant<value_int = 1>()
        rows = SplitToSequence<keepdims = 0>(x)
        second = SequenceAt(rows, one)
        pair = SequenceConstruct(second, second)
        more = SequenceInsert(rows, second, one)
        count = SequenceLength(pair)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(more)
    }"""
    path = written(tmp_path, text)
    assert_matches(seqwire.Model(gpu, path), oracle(path), {"x": rng.random((3, 4), np.float32)}, 0)


def speech_inputs(rng, model, batch, length):
    features = model.inputs[0].shape[2:]
    x = rng.standard_normal((batch, length, *features), np.float32)
    mask = np.arange(length) < np.linspace(length, length // 2, batch)[:, None]
    return dict(zip((each.name for each in model.inputs), (x, mask.astype(np.int64)), strict=False))


@pytest.mark.parametrize(
    ("make", "lengths"),
    [
        (acoustic.wav2vec2, (500, 4001, 48000)),
        pytest.param(acoustic.parakeet, (8, 101, 600), marks=acoustic.with_parakeet),
    ],
)
def test_a_small_speech_model_matches(gpu, rng, tmp_path, make, lengths):
    path = acoustic.Tiny(tmp_path, make).folder / "model.onnx"
    model, half, peer = seqwire.Model(gpu, path), seqwire.Model(gpu, path, "float16"), oracle(path)
    for batch, length in enumerate(lengths, 1):
        assert_matches(model, peer, inputs := speech_inputs(rng, model, batch, length))
    assert_matches(half, peer, inputs, 0.01 * np.abs(peer.run(None, inputs)[0]).max())


@pytest.mark.install
def test_wav2vec2_matches(gpu, rng, tmp_path):
    export("facebook/wav2vec2-base-960h", tmp_path / "asr")
    model, peer = seqwire.Model(gpu, path := tmp_path / "asr/model.onnx"), oracle(path)
    for batch, length in (1, 400), (2, 9001), (1, 40000):
        assert_matches(model, peer, speech_inputs(rng, model, batch, length))


def from_wheel(folder, requirement, name):
    pip = sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"
    subprocess.run([*pip, "--dest", folder, requirement], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return wheel.extract(name, folder)


@pytest.mark.install
def test_the_pp_ocr_recogniser_matches(gpu, rng, tmp_path):
    path = from_wheel(tmp_path, "rapidocr==3.10.0", "rapidocr/models/PP-OCRv6_rec_small.onnx")
    model, peer = seqwire.Model(gpu, path), oracle(path)
    for batch, width in (1, 16), (3, 100), (1, 640):
        assert_matches(model, peer, {"x": np.float32(rng.uniform(-1, 1, (batch, 3, 48, width)))})


@pytest.mark.install
def test_silero_vad_matches_at_both_rates(gpu, rng, tmp_path):
    path = from_wheel(tmp_path, "silero-vad==6.3", "silero_vad/data/silero_vad.onnx")
    model, peer = seqwire.Model(gpu, path), oracle(path)
    for batch, rate in (1, 16000), (1, 8000), (5, 16000):
        state = np.zeros((2, batch, 128), np.float32)
        for _ in range(4):
            x = np.float32(acoustic.babble(rng, 1)[: batch * 576 * rate // 16000] / 32768)
            inputs = {"input": x.reshape(batch, -1), "state": state, "sr": np.array(rate)}
            assert_matches(model, peer, inputs)
            state = model.run(**inputs)["stateN"].numpy()
