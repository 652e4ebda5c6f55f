"""The example that fine-tunes wav2vec2 through PyTorch's device."""

import json
import re
import wave

import numpy as np
import pytest
import torch
import transformers

from helpers.processes import ROOT, run_python


@pytest.fixture
def recordings(tmp_path, rng):
    """Noise at 8 kHz, in stereo, is enough to learn by heart."""
    (folder := tmp_path / "recordings").mkdir()
    for number, text in enumerate(["a cab", "Bad", "add a\n"]):
        with wave.open(str(folder / f"{number}.wav"), "wb") as file:
            file.setparams((2, 2, 8000, 0, "NONE", ""))
            file.writeframes(
                rng.integers(-9000, 9000, (5000 + 700 * number, 2), np.int16).tobytes()
            )
        (folder / f"{number}.txt").write_text(text)
    return folder


def losses(server, *arguments):
    program, env = ROOT / "examples/finetune_wav2vec2.py", {"SEQWIRE_ADDRESS": server.address}
    done = run_python(program, *arguments, env=env, timeout=280)
    assert done.returncode == 0, done.stderr
    return [*map(float, re.findall(r"loss (\S+)", done.stdout))]


def test_it_trains_as_on_the_cpu(server, recordings, tmp_path):
    tokens = ["<pad>", "<s>", "</s>", "<unk>", *"|ABCD"]
    (vocabulary := tmp_path / "vocab.json").write_text(
        json.dumps({t: n for n, t in enumerate(tokens)})
    )
    dropouts = (f"{part}_dropout" for part in ("hidden", "activation", "attention", "final"))
    config = transformers.Wav2Vec2Config(
        vocab_size=len(tokens), hidden_size=32, num_hidden_layers=1, num_attention_heads=2,
        intermediate_size=48, conv_dim=[16] * 7, mask_time_length=2, layerdrop=0.0,
        **dict.fromkeys(dropouts, 0.0),
    )  # fmt: skip
    transformers.Wav2Vec2ForCTC(config).save_pretrained(small := tmp_path / "small")
    parts = (
        transformers.Wav2Vec2FeatureExtractor(),
        transformers.Wav2Vec2CTCTokenizer(str(vocabulary)),
    )
    transformers.Wav2Vec2Processor(*parts).save_pretrained(small)

    found, heads = {}, {}
    for device in ("seqwire", "cpu"):
        options = "--model", small, "--lr", 3e-3, "--device", device, "--save", tmp_path / device
        found[device] = losses(server, recordings, *options)
        heads[device] = transformers.Wav2Vec2ForCTC.from_pretrained(
            tmp_path / device
        ).lm_head.weight
    assert found["cpu"][4] < found["cpu"][0]
    np.testing.assert_allclose(found["seqwire"], found["cpu"], rtol=2e-3)
    torch.testing.assert_close(heads["seqwire"], heads["cpu"], rtol=0, atol=1e-3)


@pytest.mark.install
def test_the_published_model_learns(server, recordings):
    found = losses(server, recordings, "--epochs", 4, "--lr", 1e-4)
    assert found[3] < found[0]
