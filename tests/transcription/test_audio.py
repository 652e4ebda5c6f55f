"""Files and arrays, as people have them, become the same samples."""

import io
import re

import numpy as np
import pytest
import torch

import seqwire
from helpers.acoustic import RATE, babble, write_audio, write_wav
from seqwire._transcribe.audio import open_audio

av = pytest.importorskip("av")


def tone(rate, seconds=2.0):
    """It rises, so that a shift in time shows."""
    t = np.arange(round(seconds * rate)) / rate
    return 0.4 * np.sin(2 * np.pi * (200 * t + 100 * t**2))


def samples(audio, sample_rate=None):
    pieces = list(open_audio(audio, sample_rate, RATE).pieces)
    return np.concatenate([[], *(x / 32768 if x.dtype == np.int16 else x for x in pieces)])


def assert_is_tone(got, error):
    """A lossy codec pads the end to its block."""
    assert 0 <= len(got) - 2 * RATE < RATE / 8
    assert np.abs(got[: 2 * RATE] - tone(RATE))[1000:-1000].mean() < error


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout", "error"),
    [
        ("a.wav", "pcm_s16le", 16000, "mono", 2e-5),
        ("a.wav", "pcm_s16le", 16000, "stereo", 2e-5),
        ("a.wav", "pcm_u8", 8000, "mono", 4e-3),
        ("a.wav", "pcm_mulaw", 8000, "mono", 4e-3),
        ("a.wav", "pcm_s24le", 96000, "5.1", 1e-4),
        ("a.wav", "pcm_f64le", 44100, "hexadecagonal", 1e-4),
        ("a.aiff", "pcm_s16be", 16000, "mono", 2e-5),
        ("a.flac", "flac", 22050, "7.1", 1e-4),
        ("a.mp3", "mp3", 44100, "stereo", 0.02),
        ("a.m4a", "aac", 48000, "stereo", 0.02),
        ("a.opus", "libopus", 48000, "mono", 0.02),
    ],
)
def test_a_file_gives_the_mean_of_its_channels(tmp_path, name, codec, rate, layout, error):
    count = av.AudioLayout(layout).nb_channels
    gains = np.linspace(0.5, 1.5, count) if count > 1 else [1]
    path = write_audio(tmp_path / name, np.outer(gains, tone(rate)), rate, codec, layout)
    assert_is_tone(samples(path), error)
    assert open_audio(path, None, RATE).seconds == pytest.approx(2, abs=0.1)
    np.testing.assert_array_equal(samples(io.BytesIO(path.read_bytes())), samples(str(path)))


@pytest.mark.parametrize(
    ("held", "rate", "error"),
    [
        (lambda x: x, 44100, 1e-4),
        (lambda x: x.tolist(), 16000, 1e-7),
        (lambda x: torch.tensor(x[None], dtype=torch.float32), 8000, 1e-4),
        (lambda x: np.stack([x / 2, x * 1.5], 1), 16000, 1e-7),
        (lambda x: np.stack([x / 2, x * 1.5]), 384_000, 1e-4),
        (lambda x: np.round(x * 2**15).astype(">i2"), 16000, 2e-5),
        (lambda x: np.round(x * 2**15).astype(np.int16).repeat(2).reshape(-1, 2), 48000, 1e-4),
        (lambda x: np.round(x * 2**31).astype(np.int32), 16000, 1e-7),
        (lambda x: np.round(x * 128 + 128).astype(np.uint8), 16000, 4e-3),
    ],
)
def test_an_array_is_scaled_mixed_and_resampled(held, rate, error):
    assert_is_tone(samples(held(tone(rate)), rate), error)


@pytest.mark.parametrize("gains", [(1, -1), (0.9, -1.1), (1, -1, -1, 1)])
def test_channels_in_opposite_phases_do_not_cancel(tmp_path, gains):
    channels, layout = np.outer(gains, tone(48000)), {2: "stereo", 4: "quad"}[len(gains)]
    assert_is_tone(samples(write_audio(tmp_path / "a.flac", channels, 48000, None, layout)), 1e-4)
    assert_is_tone(samples(channels, 48000), 1e-4)
    assert_is_tone(samples(np.round(channels * 128 + 128).astype(np.uint8), 48000), 4e-3)


def test_channels_with_opposite_offsets_are_not_taken_for_opposed():
    assert_is_tone(10 * samples(tone(RATE) / 10 + np.array([[0.5], [-0.5]]), RATE), 1e-6)


def write_video(path, pieces):
    """Each piece of sound comes with the sample at which it starts."""
    with av.open(path, "w") as file:
        video = file.add_stream("ffv1", 1, width=16, height=16)
        audio = file.add_stream("pcm_f32le", RATE, layout="mono")
        file.mux(video.encode(av.VideoFrame(16, 16, "yuv420p")) + video.encode(None))
        for start, piece in pieces:
            frame = av.AudioFrame.from_ndarray(np.float32([piece]), "flt", "mono")
            frame.sample_rate, frame.pts = RATE, start
            file.mux(audio.encode(frame))
        file.mux(audio.encode(None))
    return path


@pytest.mark.parametrize("start", [3 * RATE, 700 * RATE])
def test_sound_that_starts_after_the_picture_keeps_its_time(tmp_path, start):
    got = samples(write_video(tmp_path / "a.mkv", [(start, tone(RATE))]))
    assert not got[:start].any()
    assert_is_tone(got[start:], 1e-7)


def test_short_gaps_do_not_put_the_sound_ahead_of_the_picture(tmp_path):
    """As in the recording of a call that lost packets."""
    pieces = [(n * RATE, tone(RATE, 0.96)) for n in range(50)]
    assert len(samples(write_video(tmp_path / "a.mkv", pieces))) / RATE == pytest.approx(
        50, abs=0.15
    )


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "mp3"), ("a.webm", "libopus")])
def test_a_file_that_lacks_the_end_that_it_states_has_a_warning(tmp_path, caplog, name, codec):
    data = write_audio(tmp_path / name, [tone(48000, 6)], 48000, codec).read_bytes()
    samples(tmp_path / name)
    assert not caplog.text
    assert 2 < len(samples(io.BytesIO(data[: len(data) // 2]))) / RATE < 4
    assert "of 6.0 seconds, so it may have been cut short" in caplog.text


def test_damage_costs_only_its_own_packets(tmp_path, caplog):
    data = write_audio(tmp_path / "a.m4a", [tone(RATE, 6)], RATE, "aac").read_bytes()
    for seed in range(40):
        at, noise = len(data) // 4 + 97 * seed, np.random.default_rng(seed).bytes(2000)
        got = samples(io.BytesIO(data[:at] + noise + data[at + 2000 :]))
        assert len(got) / RATE == pytest.approx(6, abs=0.2)
    assert "passed over" in caplog.text


def test_joined_files_may_change_their_rate_and_channels(tmp_path):
    first = write_audio(tmp_path / "a.mp3", [tone(44100)] * 2, 44100).read_bytes()
    second = write_audio(tmp_path / "b.mp3", [tone(22050)], 22050).read_bytes()
    got = samples(io.BytesIO(first + second))
    assert len(got) / RATE == pytest.approx(4, abs=0.25)
    assert got[-RATE : -RATE // 4].std() == pytest.approx(0.4 / 2**0.5, rel=0.1)


def test_a_file_that_was_cut_short_gives_what_it_has(tmp_path, rng):
    clip = babble(rng, 1)
    data = write_wav(tmp_path / "a.wav", clip).read_bytes()
    np.testing.assert_array_equal(samples(io.BytesIO(data[:-2001])), clip[:-1001] / 32768)
    assert len(samples(write_wav(tmp_path / "b.wav"))) == 0


@pytest.mark.parametrize("suffix", [".wav", ".mp3", ".txt", ".m4a", ".jpg", ""])
@pytest.mark.parametrize("content", [b"", b"Dear reader,\n" * 400, bytes(range(256)) * 9], ids=len)
def test_what_is_not_audio_is_refused_by_name(tmp_path, suffix, content):
    (path := tmp_path / f"file{suffix}").write_bytes(content)
    with pytest.raises(seqwire.InvalidArgumentError, match=re.escape(str(path))):
        samples(path)


def test_a_playlist_opens_no_other_file(tmp_path, rng, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "other.wav", babble(rng, 1))
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(seqwire.InvalidArgumentError):
        samples("list.wav")
