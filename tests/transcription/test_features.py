"""What the server computes of samples, against transformers' feature extractors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers

from helpers import emulator
from helpers.acoustic import HAS_PARAKEET, babble
from helpers.planner import Emulated, Planner
from seqwire_server.backends import open_backend
from seqwire_server.backends.features import LogMel, LogMelSettings, Waveform, WaveformSettings
from seqwire_server.backends.text.scores import best_path

KINDS = {
    "waveform": (Waveform, WaveformSettings, transformers.Wav2Vec2FeatureExtractor),
    "log-mel": (LogMel, LogMelSettings, transformers.ParakeetFeatureExtractor),
}
OTHER = {"sampling_rate": 8000, "feature_size": 23, "hop_length": 50, "n_fft": 256}


def check(device, rng, kind, settings, lengths, padded):
    ours, described, theirs = KINDS[kind]
    if kind == "log-mel" and not HAS_PARAKEET:
        pytest.skip("this transformers needs librosa")
    clips = [babble(rng, length / 16000) / np.float32(32768) + 0.01 for length in lengths]
    batch = np.array([np.pad(clip, (0, padded - len(clip))) for clip in clips], np.float32)
    features = ours(device, described(**settings))
    got = device.to_host(features.compute(device.from_host(batch), np.array(lengths)))
    extractor = theirs(**settings)
    for row, clip in zip(got, clips, strict=True):
        alone = extractor(clip, sampling_rate=extractor.sampling_rate, return_tensors="np")
        steps = len(clip) // features.hop
        wanted = alone[extractor.model_input_names[0]][0, :steps]
        # Both sides round spectra to float32, and a logarithm magnifies that in weak filters.
        np.testing.assert_allclose(row[:steps], wanted, atol=1e-3 if kind == "log-mel" else 1e-5)
        assert not row[steps:].any()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("waveform", {}),
        ("waveform", {"do_normalize": False}),
        ("log-mel", {}),
        ("log-mel", OTHER | {"win_length": 201, "preemphasis": 0.0}),
        ("log-mel", OTHER | {"win_length": 256}),
    ],
)
def test_each_row_of_a_padded_batch_is_as_transformers_has_it(backend, rng, kind, settings):
    def run():
        device = open_backend(backend, 0).primitives
        check(device, rng, kind, settings, [48000, 47999, 16160, 3333], 48000)

    with ThreadPoolExecutor(1) as thread:  # A GPU's backend takes over its thread's stream.
        thread.submit(run).result()


@pytest.mark.cuda
def test_log_mel_features_are_the_same_on_both_backends(rng):
    batch, lengths = np.float32([babble(rng, 10) / 32768] * 2), np.array([160_000, 33_333])
    batch[1, lengths[1] :] = 0

    def run(name):
        device = open_backend(name, 0).primitives
        features = LogMel(device, LogMelSettings())
        return device.to_host(features.compute(device.from_host(batch), lengths))

    with ThreadPoolExecutor(1) as thread:
        np.testing.assert_allclose(*thread.map(run, ["cuda", "cpu"]), atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gpus_kernels_compile(kind):
    ours, described, _ = KINDS[kind]
    features = ours(planner := Planner(), described())
    with np.errstate(all="ignore"):  # No kernel runs, so products are of unset memory.
        features.compute(np.zeros((2, 160_000), np.float32), np.array([160_000, 9000]))
    best_path(planner, np.zeros((2, 2, 499, 1), np.float32), np.zeros((2, 499, 32), np.float32))
    planner.assert_all_compile(90)


@emulator.needs_compiler
@pytest.mark.parametrize("kind", KINDS)
def test_the_gpus_kernels_give_the_same_in_the_emulator(rng, kind):
    check(Emulated("elementwise.cu"), rng, kind, {}, [4000, 2500], 4000)
