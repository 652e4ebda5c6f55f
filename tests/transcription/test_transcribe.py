"""`Model.transcribe` and `Model.align`, against the same tiny models in transformers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import seqwire
import seqwire.aio
from helpers.acoustic import (
    LETTERS,
    RATE,
    assert_nearly_same,
    babble,
    runners_up,
    timed_words,
    with_parakeet,
)
from seqwire import text

PARAKEET = pytest.param("parakeet", marks=with_parakeet)
FRAME_SECONDS = {"wav2vec2": 0.02, "local": 0.02, "parakeet": 0.08}


def test_info_describes_the_model(speech):
    info = speech.info().models["wav2vec2"]
    assert info == seqwire.ModelInfo(0, len(LETTERS), 0, None, RATE, 0.02, live=False)
    assert list(info.alphabet.tokens) == LETTERS
    with pytest.raises(seqwire.InvalidArgumentError, match="whole recordings"):
        speech.recognize("wav2vec2")


@pytest.mark.parametrize("name", ["wav2vec2", PARAKEET])
def test_words_are_those_of_transformers_whoever_shares_the_batch(speech, tiny, rng, name):
    clips = [babble(rng, seconds) for seconds in [2, 0.7, *rng.uniform(1, 4, 22)]]
    clips[::3] = [clip / np.float32(32768) for clip in clips[::3]]
    model = speech.model(name)
    with ThreadPoolExecutor(len(clips)) as pool:
        together = list(pool.map(lambda clip: model.transcribe(clip, sample_rate=RATE), clips))
    for clip, shared in zip(clips, together, strict=True):
        alone = model.transcribe(clip, sample_rate=RATE)
        assert (
            timed_words(shared) == timed_words(alone) == tiny[name].words(clip, FRAME_SECONDS[name])
        )
        assert [s.confidence for s in shared] == pytest.approx([s.confidence for s in alone], 1e-3)
        assert " ".join(s.text for s in shared).split() == [w[0] for w in timed_words(shared)]
    assert sum(len(s.text) for each in together for s in each) > 50


@pytest.mark.parametrize("samples", [30 * RATE, 30 * RATE + 1, 54 * RATE, 54 * RATE + 1, 2_345_678])
def test_windows_lose_and_repeat_nothing(speech, tiny, rng, samples):
    clip, seen = babble(rng, samples / RATE), []
    segments = speech.model("local").transcribe(
        clip, sample_rate=RATE, progress=lambda *pair: seen.append(pair)
    )
    assert_nearly_same(timed_words(segments), tiny["local"].words(clip, 0.02))
    assert all(each.end - each.start < 35 for each in segments)
    assert " ".join(s.text for s in segments).split() == [w[0] for w in timed_words(segments)]
    assert seen == sorted(seen)
    assert seen[-1] == pytest.approx((samples / RATE, samples / RATE), abs=0.05)


@with_parakeet
def test_a_long_recording_of_features_keeps_its_times(speech, tiny, rng):
    """The first window's words stand as they are, up to its overlap with the second."""
    clip = babble(rng, 70)
    assert speech.model("parakeet").info.frame_seconds == 0.08
    got = timed_words(speech.model("parakeet").transcribe(clip, sample_rate=RATE))
    for start, low, high in [(0, 0, 25), (24, 29, 49), (48, 53, 70)]:
        own = tiny["parakeet"].words(clip[start * RATE :][: 30 * RATE], 0.08)
        own = [(word, round(a + start, 6), round(b + start, 6)) for word, a, b in own]
        inside = [[w for w in each if low + 1 < w[1] and w[2] < high - 1] for each in (got, own)]
        assert_nearly_same(*inside)


@pytest.mark.parametrize("name", ["wav2vec2", PARAKEET, "with_lm"])
def test_silence_and_next_to_nothing_have_no_segments(speech, rng, name):
    model = speech.model(name)
    for clip in [np.zeros(0), np.zeros(RATE, np.int16), np.zeros(40 * RATE), babble(rng, 0.01)]:
        assert model.transcribe(clip, sample_rate=RATE) == []
    [line] = model.align(np.zeros(0), ["A B"], sample_rate=RATE)
    assert (line.text, line.found, [w.found for w in line.words]) == ("A B", False, [False] * 2)


@pytest.mark.parametrize("seconds", [4, 31])
def test_searches_find_what_a_decoder_finds_in_the_scores(speech, tiny, with_lm, rng, seconds):
    clip = babble(rng, seconds)
    logits, alphabet = tiny["local"].logits(clip), speech.model("local").info.alphabet
    decoder = text.Decoder(speech, alphabet, text.LanguageModel(speech, with_lm / "words.arpa"))
    found, hotwords = set(), runners_up(decoder, logits)
    for name, options, oracle in [
        ("with_lm", {}, decoder),
        ("local", {"decoder": decoder, "hotwords": hotwords}, decoder),
        ("local", {"hotwords": hotwords}, text.Decoder(speech, alphabet)),
    ]:
        got = timed_words(speech.model(name).transcribe(clip, sample_rate=RATE, **options))
        assert_nearly_same(
            got, timed_words([oracle.decode(logits, hotwords=options.get("hotwords"))])
        )
        found.add(tuple(got))
    assert len(found) == 3


def test_lines_are_aligned_as_an_aligner_does_it(speech, tiny, rng):
    clip, model = babble(rng, 70), speech.model("local")
    words = [word.capitalize() for word, *_ in tiny["local"].words(clip, 0.02)]
    lines = [" ".join(words[at : at + 9]) + "." for at in range(0, len(words), 9)]
    got = model.align(clip, lines, sample_rate=RATE)
    wanted = text.Aligner(speech, model.info.alphabet).align(tiny["local"].logits(clip), lines)
    assert [each.text for each in got] == lines
    assert all(each.found for each in got)
    assert_nearly_same(timed_words(got), timed_words(wanted))


def test_a_transcript_may_be_longer_than_a_message(speech):
    lines = [f"{n} {'-' * 1000}" for n in range(4400)]
    got = speech.model("local").align(np.zeros(0), lines, sample_rate=RATE)
    assert [each.text for each in got] == lines


def test_tasks_transcribe_at_once(speech_server, tiny, rng):
    clips = [babble(rng, 2) for _ in range(3)]

    async def main():
        async with seqwire.aio.connect(speech_server.address) as gpu:
            model = gpu.model("wav2vec2")
            return await asyncio.gather(*(model.transcribe(x, sample_rate=RATE) for x in clips))

    got = [timed_words(each) for each in asyncio.run(main())]
    assert got == [tiny["wav2vec2"].words(clip, 0.02) for clip in clips]


@pytest.mark.parametrize(
    ("reason", "audio", "options"),
    [
        ("sample_rate is missing", np.ones(9), {"sample_rate": None}),
        ("since a file has its own", "talk.wav", {}),
        ("audio.dtype is int64", np.ones(9, np.int64), {}),
        ("audio.shape", np.ones((2, 2, 2)), {}),
        ("audio.shape", np.ones((100, 100)), {}),
        ("io.BytesIO", b"RIFF", {}),
        ("sample 700000 is nan", np.append(np.ones(700_000), np.nan), {}),
        ("hotwords is a str", np.ones(9), {"hotwords": "bad"}),
        ("decoder is 3", np.ones(9), {"decoder": 3}),
    ],
)
def test_a_mistake_is_named(speech, reason, audio, options):
    with pytest.raises(seqwire.InvalidArgumentError, match=reason):
        speech.model("local").transcribe(audio, **{"sample_rate": RATE} | options)


@with_parakeet
def test_a_decoder_must_fit_the_model(speech):
    model, clip = speech.model("parakeet"), np.ones(RATE)
    for reason, alphabet in [
        ("frame_seconds", model.info.alphabet),
        ("alphabet", text.Alphabet("-ab")),
    ]:
        with pytest.raises(seqwire.InvalidArgumentError, match=reason):
            model.transcribe(clip, sample_rate=RATE, decoder=text.Decoder(speech, alphabet))


def test_scores_that_overflow_fail_only_their_own_recording(speech, tiny, rng):
    clips, model = [babble(rng, 1) / 32768 for _ in range(8)], speech.model("local")
    clips[5] = np.sign(clips[5]) * 3e38
    with ThreadPoolExecutor(len(clips)) as pool:
        results = [pool.submit(model.transcribe, clip, sample_rate=RATE) for clip in clips]
    with pytest.raises(seqwire.InvalidArgumentError, match="not finite"):
        results.pop(5).result()
    del clips[5]
    for clip, result in zip(clips, results, strict=True):
        assert timed_words(result.result()) == tiny["local"].words(clip, 0.02)
