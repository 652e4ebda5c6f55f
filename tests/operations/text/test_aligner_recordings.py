"""Aligning real scores, and long recordings with imperfect transcripts."""

import re

import numpy as np
import pytest

import seqwire
from helpers.paths import runs
from helpers.speech import CHARACTERS, FRAME_SECONDS, Clips, parakeet, prompts, sentences, speak
from seqwire import text


def aligner(gpu, clips):
    return text.Aligner(gpu, text.Alphabet(clips.tokens, clips.blank), clips.frame_seconds)


def synthetic():
    lines = sentences(94)
    scores = [speak([line], seed=seed).scores for seed, line in enumerate(lines)]
    return Clips(scores, lines, CHARACTERS, 0, FRAME_SECONDS)


def recording(clips, order):
    """The clips end to end, and for each its (text, start, end)."""
    edges = clips.frame_seconds * np.cumsum([0, *(len(clips.scores[n]) for n in order)])
    lines = [(clips.texts[n], *edges[place : place + 2]) for place, n in enumerate(order)]
    return np.concatenate([clips.scores[n] for n in order]), lines


def shuffled(clips, rng, times):
    """All but 15 clips, so many times over, and those 15 as lines with no times."""
    unspoken, spoken = np.split(rng.permutation(len(clips.texts)), [15])
    order = np.concatenate([rng.permutation(spoken) for _ in range(times)])
    return *recording(clips, order), [(clips.texts[n], None, None) for n in unspoken]


def check(results, lines, placed=0.99):
    """That share of the spoken lie within half a second of their clip, and 95% of the others are
    flagged."""
    spoken, unspoken = [], []
    for result, (_, start, end) in zip(results, lines, strict=True):
        if start is None:
            unspoken.append(not result.found)
        else:
            spoken.append(result.found and start - 0.5 <= result.start and result.end <= end + 0.5)
    assert sum(spoken) >= placed * len(spoken)
    assert sum(unspoken) >= 0.95 * len(unspoken)


def scatter(lines, extra, rng):
    lines = list(lines)
    for line in extra * 2:
        lines.insert(rng.integers(len(lines)), line)
    return lines


TRANSCRIPTS = {
    "exact": lambda lines, extra, rng: lines,
    "a tenth left out": lambda lines, extra, rng: [line for line in lines if rng.random() > 0.1],
    "five minutes left out": lambda lines, extra, rng: [x for x in lines if not 600 < x[1] < 900],
    "unspoken lines scattered": scatter,
    "unspoken lines together": lambda lines, extra, rng: lines[:300] + extra * 2 + lines[300:],
    "the middle third": lambda lines, extra, rng: lines[len(lines) // 3 : -len(lines) // 3],
}


@pytest.mark.parametrize("source", [prompts, synthetic])
@pytest.mark.parametrize("transcript", TRANSCRIPTS)
def test_a_long_recording_whose_lines_repeat(gpu, rng, source, transcript):
    clips = source()
    scores, lines, extra = shuffled(clips, rng, 12)
    lines = TRANSCRIPTS[transcript](lines, extra, rng)
    check(aligner(gpu, clips).align(scores, [line[0] for line in lines]), lines)


@pytest.mark.parametrize(("source", "noise"), [(prompts, 4), (synthetic, 3)])
def test_a_model_that_gets_over_a_quarter_of_the_letters_wrong(gpu, rng, source, noise):
    clips = source()
    scores, lines, extra = shuffled(clips, rng, 12)
    scores += noise * rng.standard_normal(scores.shape, np.float32)
    lines = scatter([line for line in lines if rng.random() > 0.1], extra, rng)
    check(aligner(gpu, clips).align(scores, [line[0] for line in lines]), lines, placed=0.98)


@pytest.mark.parametrize("source", [prompts, synthetic])
@pytest.mark.parametrize("shape", ["one line", "a word a line"])
def test_line_breaks_are_not_needed(gpu, rng, source, shape):
    clips = source()
    scores, lines, _ = shuffled(clips, rng, 6)
    words = [(w, *times) for line, *times in lines[:200] + lines[280:] for w in line.split()]
    words = [word for word in words if word[0] != "..."]
    texts = [word[0] for word in words]
    segments = aligner(gpu, clips).align(
        scores, [" ".join(texts)] if shape == "one line" else texts
    )
    check([word for segment in segments for word in segment.words], words)


@pytest.mark.parametrize("missing", ["before", "after", "all"])
def test_a_transcript_of_more_than_was_recorded(gpu, rng, missing):
    clips = synthetic()
    scores, lines, _ = shuffled(clips, rng, 4)
    more = [(clips.texts[n], None, None) for n in rng.integers(94, size=len(lines))]
    other = [(line, None, None) for line in sentences(300, seed=1)]
    lines = {"before": more + lines, "after": lines + more, "all": other}[missing]
    check(aligner(gpu, clips).align(scores, [line[0] for line in lines]), lines)


def test_hours_are_searched_from_samples(gpu, rng):
    clips = synthetic()
    scores, lines, _ = shuffled(clips, rng, 50)
    lines = [line for line in lines if rng.random() > 0.1]
    lines += [(clips.texts[n], None, None) for n in rng.integers(94, size=1000)]
    check(aligner(gpu, clips).align(scores, [line[0] for line in lines]), lines)


def distinct(clips):
    """The clips whose words are not within another's."""
    plain = [" ".join(re.findall("[a-z']+", line.lower())) for line in clips.texts]
    return [n for n, line in enumerate(plain) if sum(line in other for other in plain) == 1]


@pytest.mark.parametrize("source", [prompts, synthetic])
@pytest.mark.parametrize("count", [1, 3])
def test_clips_are_found_in_a_long_script(gpu, rng, source, count):
    clips, other = source(), sentences(400, seed=1)
    for _ in range(4):
        order = np.sort(rng.choice(distinct(clips), count, replace=False))
        scores, spoken = recording(clips, order)
        lines = [(line, None, None) for line in other[:200] + clips.texts + other[200:]]
        for n, line in zip(order, spoken, strict=True):
            lines[200 + n] = line
        segments = aligner(gpu, clips).align(scores, [line[0] for line in lines])
        check(segments, lines, placed=1)
        assert sum(segment.found for segment in segments) == count


@pytest.mark.parametrize("source", [prompts, synthetic])
@pytest.mark.parametrize("count", [1, 6])
def test_quotes_are_found_in_an_hour(gpu, rng, source, count):
    clips = source()
    quotes = rng.choice(distinct(clips), count, replace=False)
    order = np.tile(np.setdiff1d(range(94), quotes), 12)
    scores, lines = recording(clips, np.insert(order, rng.integers(200, 800, count), quotes))
    lines = [line for line in lines if line[0] in {clips.texts[n] for n in quotes}]
    check(aligner(gpu, clips).align(scores, [line[0] for line in lines]), lines, placed=1)


@pytest.mark.parametrize("sparse", ["transcript", "recording"])
@pytest.mark.parametrize("step", [5, 20])
def test_one_side_has_only_some_of_the_lines(gpu, sparse, step):
    texts = sentences(1000)
    scores = [speak([line], seed=seed).scores for seed, line in enumerate(texts)]
    clips = Clips(scores, texts, CHARACTERS, 0, FRAME_SECONDS)
    if sparse == "transcript":
        scores, lines = recording(clips, range(1000))
        lines = lines[::step]
    else:
        lines = [(line, None, None) for line in texts]
        scores, lines[::step] = recording(clips, range(0, 1000, step))
    check(aligner(gpu, clips).align(scores, [line[0] for line in lines]), lines)


@pytest.mark.parametrize("first", range(2))
def test_a_sparse_transcript_tells_similar_lines_apart(gpu, first):
    clips = prompts()
    scores, lines = recording(clips, range(10, 44))
    lines = lines[first::2]
    check(aligner(gpu, clips).align(scores, [line[0] for line in lines]), lines, placed=1)


@pytest.mark.parametrize("fault", ["30 s left out", "a line replaced"])
def test_nothing_is_far_off_with_a_high_confidence(gpu, fault):
    clips = prompts()
    order = distinct(clips)  # The same words may rightly be found in the speech that is left out.
    scores, exact = recording(clips, order)
    for n in range(0, len(order), 4):
        if fault == "a line replaced":
            lines = [*exact[:n], (exact[n - 41][0], -np.inf, -np.inf), *exact[n + 1 :]]
        else:
            lines = [line for line in exact if not 0 <= line[1] - exact[n][1] < 30]
        segments = aligner(gpu, clips).align(scores, [line[0] for line in lines])
        for segment, (_, start, end) in zip(segments, lines, strict=True):
            if segment.confidence > 0.7:
                assert start - 1 <= segment.start < segment.end <= end + 1


@pytest.mark.parametrize("clip", range(4))
def test_one_line_over_and_over(gpu, clip):
    clips = synthetic()
    scores, lines = recording(clips, [10, 11, *[clip] * 200, 12])
    check(aligner(gpu, clips).align(scores, [line[0] for line in lines]), lines, placed=1)


def test_words_agree_with_forced_alignment(gpu):
    """The labels end with a delimiter, as the model's output does. Without it, forced alignment
    stretches the last word over that delimiter's frames."""
    clips, ctc, errors = prompts(), seqwire.Ctc(gpu), []
    ours = aligner(gpu, clips)
    for scores, line in zip(clips.scores, clips.texts, strict=True):
        parts = [re.sub("[^A-Z']+", "|", part).strip("|") for part in line.upper().split()]
        labels = [clips.tokens.index(c) for part in parts if part for c in part + "|"]
        spans = runs(ctc.align(scores[:, None], [labels])[0].path, 0)
        for part, word in zip(parts, ours.align(scores, [line])[0].words, strict=True):
            if part:
                expected, spans = (spans[0][1], spans[len(part) - 1][2]), spans[len(part) + 1 :]
                frames = np.divide([word.start, word.end], 0.02) if word.found else np.inf
                errors.append(np.abs(np.round(frames) - expected).max())
    # The others are words of a script that the greedy text lacks.
    assert np.mean(np.array(errors) <= 2) > 0.995


def test_words_of_a_subword_model_have_its_own_frames(gpu):
    clips = parakeet()
    for scores, line in zip(clips.scores, clips.texts, strict=True):
        expected = []
        for label, start, end in runs(scores.argmax(axis=1), clips.blank):
            if clips.tokens[label].startswith("▁"):
                expected.append([start, end])
            expected[-1][1] = end
        # The model leaves out a stammer that the transcript has.
        [segment] = aligner(gpu, clips).align(scores, [line.replace(" a amiable", " amiable")])
        times = [(word.start, word.end) for word in segment.words]
        np.testing.assert_allclose(times, np.multiply(expected, 0.08), atol=1e-5)
        assert segment.confidence > 0.9


def test_a_subword_model_with_the_text_as_printed(gpu):
    clips = parakeet()
    scores, spoken = recording(clips, range(5))
    printed = [
        "And Mr. John Dashwood had then leisure 2 consider how much there might prudently be in "
        "his power to do for them.",
        "He was not an ill-disposed young man,",
        "but he was, in general, well respected.",
        "Had he married a more amiable woman, he might have been made still more respectable than "
        "he was:—",
        "he might even have been made amiable himself;",
    ]
    segments = aligner(gpu, clips).align(scores, printed)
    spoken[2] = None, None, None
    check(segments, spoken, placed=1)
    assert all(word.found for word in segments[0].words[:12])
