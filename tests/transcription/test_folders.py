"""`seqwire export`, and what a server makes of model folders."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import seqwire
from helpers.acoustic import RATE, Tiny, babble, timed_words, wav2vec2, with_parakeet
from helpers.graphs import Function, exported
from helpers.processes import after, run_python
from seqwire_cli.exporter import export
from seqwire_server.sessions.folders import read_folder

RELATIVES = {
    "large": {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True},
    **{
        kind: {"kind": kind} for kind in ("hubert", "wavlm", "data2vec-audio", "wav2vec2-conformer")
    },
}


def test_relatives_of_wav2vec2_give_the_words_of_transformers(backend, tmp_path, rng):
    models = {name: Tiny(tmp_path / name, wav2vec2, **own) for name, own in RELATIVES.items()}
    with seqwire.local(backend, models={name: it.folder for name, it in models.items()}) as gpu:
        for name, model in models.items():
            clip = babble(rng, 2.3)
            got = timed_words(gpu.model(name).transcribe(clip, sample_rate=RATE))
            assert got == model.words(clip, 0.02) != [], name


def test_export_refuses_a_model_that_was_not_trained_for_ctc(tiny, tmp_path):
    source = shutil.copytree(tiny["wav2vec2"].source, tmp_path / "source")
    tiny["wav2vec2"].model.wav2vec2.save_pretrained(source)
    with pytest.raises(seqwire.InvalidArgumentError, match="fine-tuned for CTC"):
        export(str(source), tmp_path / "model")
    with pytest.raises(seqwire.InvalidArgumentError, match="unreadable"):
        export(str(tmp_path / "model"), tmp_path / "model")
    assert list((tmp_path / "model").iterdir()) == []


def changed(name, **changes):
    def change(folder):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))

    return change


@pytest.mark.parametrize(
    ("reason", "damage"),
    [
        ("without model.onnx", lambda folder: (folder / "model.onnx").unlink()),
        ("model.onnx.data", lambda folder: (folder / "model.onnx.data").unlink()),
        ("no alphabet", lambda folder: (folder / "vocab.json").unlink()),
        ("classes is 12", changed("vocab.json", extra=12)),
        ("damaged", lambda folder: (folder / "preprocessor_config.json").write_text("{")),
        ("Whisper", changed("preprocessor_config.json", feature_extractor_type="Whisper")),
        ("[batch, frames, 64]", changed("preprocessor_config.json", feature_size=64)),
        ("win_length", changed("preprocessor_config.json", win_length=513)),
        ("sampling_rate", changed("preprocessor_config.json", sampling_rate="16k")),
        ("a.lm and b.lm", lambda folder: [(folder / f"{n}.lm").touch() for n in "ab"]),
    ],
)
@with_parakeet
def test_a_folder_is_refused_with_its_name_and_the_reason(tiny, tmp_path, reason, damage):
    damage(folder := shutil.copytree(tiny["parakeet"].folder, tmp_path / "model"))
    with pytest.raises(seqwire.SeqwireError) as caught:
        read_folder(folder)
    assert reason in str(caught.value)
    assert str(folder) in str(caught.value)


def test_a_folder_without_audio_settings_is_a_graph_to_run(backend, tiny, tmp_path, rng):
    folder = shutil.copytree(tiny["local"].folder, tmp_path / "model")
    (folder / "preprocessor_config.json").unlink()
    clip = babble(rng, 1) / np.float32(32768)
    with seqwire.local(backend, models={"graph": folder}) as gpu:
        logits = gpu.model("graph").run(input_values=clip[None])["logits"].numpy()
        np.testing.assert_allclose(logits[0], tiny["local"].logits(clip), atol=1e-3)
        with pytest.raises(seqwire.InvalidArgumentError, match="only a graph"):
            gpu.model("graph").transcribe(clip, sample_rate=RATE)


def test_a_graph_that_scales_its_whole_input_does_not_mix_callers(backend, tiny, tmp_path, rng):
    def scores(x, layer):
        return layer(30 * (x / x.abs().max())[:, None]).transpose(1, 2)

    torch.manual_seed(0)
    folder = shutil.copytree(tiny["local"].folder, tmp_path / "model")
    exported(folder, Function(scores, torch.nn.Conv1d(1, 11, 320, 320)), torch.ones(2, RATE))
    clips = [babble(rng, 2) // 1000 ** (n % 2) for n in range(32)]
    with seqwire.local(backend, models={"m": folder}) as gpu, ThreadPoolExecutor(16) as pool:

        def words(clip):
            return timed_words(gpu.model("m").transcribe(clip, sample_rate=RATE))

        assert [*pool.map(words, clips)] == [*map(words, clips)]


@pytest.mark.install
def test_wav2vec2_by_name_hears_in_real_speech_what_transformers_hears(backend, tmp_path):
    av = pytest.importorskip("av")
    name, recording = "facebook/wav2vec2-base-960h", Path(__file__).parent / "data" / "austen.opus"
    done = run_python(*after("", "export"), name, tmp_path, timeout=280)
    assert done.returncode == 0, done.stderr
    with av.open(recording) as file:
        resample = av.AudioResampler("flt", "mono", RATE).resample
        frames = [each for frame in [*file.decode(audio=0), None] for each in resample(frame)]
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])[: 10 * RATE]
    wanted = transformers.pipeline("automatic-speech-recognition", name, device="cpu")(samples)
    with seqwire.local(backend, models={"asr": tmp_path}) as gpu:
        got = " ".join(each.text for each in gpu.model("asr").transcribe(samples, sample_rate=RATE))
    assert got.split() == wanted["text"].split()
    assert "HAD THEN LEISURE TO CONSIDER" in got
