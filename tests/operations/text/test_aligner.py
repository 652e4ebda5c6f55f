"""Aligning short transcripts, with scores that are made from a text and so have known times."""

import string

import numpy as np
import pytest

from helpers.speech import CHARACTERS, sentences, speak
from seqwire import text

BEFORE, AFTER = "good morning to you all", "thank you for calling us"
OTHER = "meanwhile somebody else is speaking about quite different things"


@pytest.fixture
def align(gpu):
    def run(scores, lines, tokens=CHARACTERS, **options):
        segments = text.Aligner(gpu, text.Alphabet(tokens), **options).align(scores, lines)
        assert [segment.text for segment in segments] == lines
        for item in (*segments, *(word for segment in segments for word in segment.words)):
            assert 0 <= item.confidence <= 1
            assert item.start < item.end if item.found else item.start is item.end is None
        return segments

    return run


def check_times(segment, expected):
    """The found words have these times, and the line has their extent."""
    times = [(word.start, word.end) for word in segment.words if word.found]
    np.testing.assert_allclose(times, expected, atol=1e-5)
    assert (segment.start, segment.end) == (times[0][0], times[-1][1])


def joined(times, sizes):
    """The times of groups of so many words."""
    ends = np.cumsum(sizes)
    return [(times[end - n][0], times[end - 1][1]) for n, end in zip(sizes, ends, strict=True)]


@pytest.mark.parametrize(
    ("written", "spoken", "sizes"),
    [
        ("Hello,  “World”!", "hello world", [1, 1]),
        ("Café naïve STRASSE Straße", "cafe naive strasse strasse", [1, 1, 1, 1]),
        ("It\u2019s well-known", "it's well known", [1, 2]),
        ("Søren's encyclopædia", "soren's encyclopaedia", [1, 1]),
        ("Room 21 is free.", "room twenty one is free", [1, 2, 1, 1]),
        ("21 rooms are free", "twenty one rooms are free", [2, 1, 1, 1]),
        ("It costs $5.", "it costs five dollars", [1, 1, 2]),
        ("1984", "nineteen eighty four", [3]),
        ("Dial 4 7 2 then #", "dial four seven two then pound", [1] * 6),
        ("The 3rd R&D day", "the third r and d day", [1, 1, 3, 1]),
        ("Say привет now", "say privet now", [1, 1, 1]),
    ],
)
@pytest.mark.parametrize("around", [[], [OTHER]], ids=["alone", "amid other speech"])
def test_ordinary_text_keeps_its_spelling(align, written, spoken, sizes, around):
    speech = speak([*around, BEFORE, spoken, AFTER, *around])
    segment = align(speech.scores, [BEFORE, written, AFTER])[1]
    assert [word.text for word in segment.words] == written.split()
    check_times(segment, joined(speech.times[1 + len(around)], sizes))


@pytest.mark.parametrize(
    "written",
    [
        "<i>Hello world.</i>",
        '<FONT color="#ffff00" size="12">Hello</FONT> world',
        "<v Anna Smith>Hello<00:00:01.500><c.yellow> world</c>",
        "{\\an8}Hello <br /> world",
        "**Hello world**",
        ">>Hello world™",
        "♪Hello world♪",
    ],
)
def test_markup_is_not_read(align, written):
    speech = speak([BEFORE, "hello world", AFTER])
    _, segment, _ = align(speech.scores, [BEFORE, written, AFTER])
    assert [word.text for word in segment.words] == written.split()
    check_times(segment, speech.times[1])
    assert segment.confidence == align(speech.scores, [BEFORE, "hello world", AFTER])[1].confidence


def test_a_number_stops_at_the_pause_before_other_speech(align):
    speech = speak([OTHER, "twelve rooms cost only ninety", OTHER])
    [segment] = align(speech.scores, ["12 rooms cost only 90"])
    check_times(segment, speech.times[1])


def test_lines_of_only_numbers(align):
    speech = speak(["twenty one", "five", "one hundred and six"] * 5)
    for segment, times in zip(
        align(speech.scores, ["21", "5", "106"] * 5), speech.times, strict=True
    ):
        check_times(segment, joined(times, [len(times)]))


def test_digits_are_letters_to_a_model_that_emits_them(align):
    tokens = [*CHARACTERS, *string.digits]
    speech = speak(["order 1234 of 5678"], tokens)
    [segment] = align(speech.scores, ["Order 1234 of 5008"], tokens)
    assert segment.words[1].confidence > 0.9 > 0.6 > segment.words[3].confidence


@pytest.mark.parametrize("line", ["", " \t", "...", "— ?!", "* * *"])
def test_a_line_with_nothing_to_say_is_not_found(align, line):
    segments = align(speak([BEFORE, OTHER, AFTER]).scores, [BEFORE, line, AFTER])
    assert [segment.found for segment in segments] == [True, False, True]
    assert [word.text for word in segments[1].words] == line.split()


@pytest.mark.parametrize("line", ["Nobody ever said this.", "No.", "42", AFTER + " again"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_an_unspoken_line_is_not_found(align, line, place):
    speech, lines = speak([BEFORE, AFTER]), [BEFORE, AFTER]
    segments = align(speech.scores, [*lines[:place], line, *lines[place:]])
    unspoken = segments.pop(place)
    assert not any(item.found or item.confidence for item in (unspoken, *unspoken.words))
    for segment, times in zip(segments, speech.times, strict=True):
        check_times(segment, times)


def test_a_line_in_place_of_other_speech_is_not_found(align):
    segments = align(speak([BEFORE, "we had fun", AFTER]).scores, [BEFORE, "Lorem ipsum.", AFTER])
    assert [segment.found for segment in segments] == [True, False, True]


SHORT = ["Yes.", "No.", "Okay.", "Oh.", "I see.", "Chapter 1", "Page 12", "1984", "♪"]


@pytest.mark.parametrize("line", SHORT)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_an_unspoken_short_line_beside_other_speech_is_not_found(align, line, place):
    lines = [BEFORE, AFTER]
    speech = speak([*lines[:place], f"please note that {OTHER}", *lines[place:]])
    segments = align(speech.scores, [*lines[:place], line, *lines[place:]])
    assert [segment.found for segment in segments] == [n != place for n in range(3)]


def test_several_unspoken_short_lines_beside_other_speech_are_not_found(align):
    segments = align(speak([BEFORE, OTHER, AFTER]).scores, [BEFORE, *SHORT[:5], AFTER])
    assert [segment.found for segment in segments] == [True] + [False] * 5 + [True]


@pytest.mark.parametrize(
    ("written", "spoken"), [("Yes.", "yes"), ("I see.", "i see"), ("Page 12", "page twelve")]
)
@pytest.mark.parametrize("place", [1, 2])
@pytest.mark.parametrize("misheard", [False, True])
def test_a_spoken_short_line_beside_other_speech_is_found(align, written, spoken, place, misheard):
    lines = [BEFORE, OTHER, AFTER]
    speech = speak([*lines[:place], spoken, *lines[place:]])
    if misheard:  # Each E comes second to an A.
        speech.scores[speech.scores.argmax(axis=1) == CHARACTERS.index("E"), 3] = 12
    check_times(align(speech.scores, [BEFORE, written, AFTER])[1], speech.times[place])


@pytest.mark.parametrize(
    ("written", "spoken"), [("Okay.", "hu ghee"), ("Oh.", "eau"), ("1984", "we had fun")]
)
def test_a_short_line_that_only_its_neighbours_place_has_a_low_confidence(align, written, spoken):
    speech = speak([OTHER, BEFORE, spoken, AFTER, OTHER])
    segment = align(speech.scores, [BEFORE, written, AFTER])[1]
    assert speech.times[1][-1][1] < segment.start < segment.end < speech.times[3][0][0]
    assert segment.confidence < 0.3


@pytest.mark.parametrize(("line", "most"), [("No.", 0.2), ("Speaking about quite", 0.5)])
def test_a_line_that_is_only_part_of_an_utterance_has_a_low_confidence(align, line, most):
    segment = align(speak([BEFORE, f"no {OTHER}", AFTER]).scores, [BEFORE, line, AFTER])[1]
    assert segment.found
    assert all(item.confidence < most for item in (segment, *segment.words))


@pytest.mark.parametrize("word", ["magnificent", "big", "17", "—"])
def test_an_unspoken_word_is_not_found(align, word):
    speech = speak(["we saw the house today"])
    [segment] = align(speech.scores, [f"we saw the {word} house today"])
    assert [word.found for word in segment.words] == [True] * 3 + [False] + [True] * 2
    assert segment.words[4].start == pytest.approx(speech.times[0][3][0], abs=0.05)


@pytest.mark.parametrize("inside", [False, True], ids=["between lines", "inside a line"])
def test_thirty_seconds_that_the_transcript_lacks_are_passed_over(align, inside):
    speech = speak([BEFORE, *sentences(12), AFTER])
    assert speech.times[-1][0][0] - speech.times[0][-1][1] > 30
    segments = align(speech.scores, [f"{BEFORE} {AFTER}"] if inside else [BEFORE, AFTER])
    times = [(word.start, word.end) for segment in segments for word in segment.words]
    np.testing.assert_allclose(times, speech.times[0] + speech.times[-1], atol=1e-5)


def test_confidence_is_low_where_the_text_differs(align):
    scores = speak(["the door is now locked for good"]).scores
    [right], [wrong] = (
        align(scores, [f"the door is now {w} for good"]) for w in ("locked", "ajar")
    )
    assert right.confidence > 0.95 > 0.85 > wrong.confidence
    assert [word.confidence > 0.9 for word in wrong.words] == [True] * 4 + [False] + [True] * 2
    assert wrong.words[4].confidence < 0.2


def test_long_silence(align):
    first, second = speak([BEFORE]), speak([AFTER])
    silence = np.tile(first.scores[:10], (3000, 1))
    scores = np.concatenate([silence, first.scores, silence, second.scores, silence])
    [segment] = align(scores, [f"{BEFORE} {AFTER}"])
    later = 1200 + 0.02 * len(first.scores)
    check_times(segment, np.vstack([np.add(first.times[0], 600), np.add(second.times[0], later)]))


def test_masked_classes(align):
    speech = speak([BEFORE])
    scores = np.where(speech.scores > 5, 0, -np.inf).astype(np.float32)
    [segment] = align(scores, [BEFORE.replace("morning", "marning")], input="log_probs")
    check_times(segment, speech.times[0])


@pytest.mark.parametrize("frames", [1, 10, 11, 14])
@pytest.mark.parametrize("lines", [[], [""], ["g"], ["7"], ["good"], [BEFORE, AFTER]], ids=str)
def test_few_frames(align, frames, lines):
    for segment in align(speak([BEFORE]).scores[:frames], lines):
        assert not segment.found or 0.2 - 1e-5 <= segment.end <= 0.02 * frames + 1e-5


def test_an_alphabet_of_both_cases_with_punctuation(align):
    tokens = ["<pad>", "|", *string.ascii_letters, *",.é"]
    speech = speak(["Anna met René"], tokens, lambda word: [*word, "|"])
    speech.scores[-5, tokens.index(".")] = 20
    check_times(align(speech.scores, ["ANNA, met rené"], tokens)[0], speech.times[0])


@pytest.mark.parametrize("written", ["IŞIK İKİ KIZ", "Işık iki kız"])  # noqa: RUF001
def test_turkish_capitals(align, written):
    tokens = ["<pad>", "|", *string.ascii_lowercase, *"ış"]
    speech = speak(["ışık iki kız"], tokens, lambda word: [*word, "|"])  # noqa: RUF001
    [segment] = align(speech.scores, [written], tokens)
    check_times(segment, speech.times[0])
    assert min(word.confidence for word in segment.words) > 0.99


def test_an_alphabet_without_spaces(align):
    speech = speak([BEFORE, OTHER, AFTER], CHARACTERS[:1] + CHARACTERS[2:], str.upper)
    segments = align(speech.scores, [BEFORE, AFTER], CHARACTERS[:1] + CHARACTERS[2:])
    check_times(segments[0], speech.times[0])
    check_times(segments[1], speech.times[2])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("misheard", [False, True])
def test_subwords_in_any_tokenisation(align, seed, misheard):
    rng, lines = np.random.default_rng(seed), sentences(6, seed)
    words = ["▁" + word for line in lines for word in line.split()]
    pieces = {w[n : n + size] for w in words for n in range(len(w)) for size in (1, 2, 3, 4)}
    tokens = ["<pad>", *sorted(pieces - {"▁"}), "zz"]

    def tokenise(word):
        cuts = [0, *(n for n in np.cumsum(rng.integers(1, 4, 9)) + 1 if n <= len(word))]
        return [("▁" + word)[a:b] for a, b in zip(cuts, [*cuts[1:], None], strict=True)]

    speech = speak(lines, tokens, tokenise, seed=seed)
    if misheard:  # Some tokens come second to a wrong one.
        speech.scores[np.flatnonzero(speech.scores.argmax(axis=1))[::9], -1] = 12
    for segment, times in zip(align(speech.scores, lines, tokens), speech.times, strict=True):
        check_times(segment, times)


CHINESE = ["今天天气很好", "他们在那边说别的事情", "我有二十一本书"]


@pytest.mark.parametrize("in_bytes", [False, True])
def test_a_script_without_spaces_has_a_word_for_each_character(align, in_bytes):
    def tokenise(word):
        return [f"<0x{byte:02X}>" for byte in word.encode()] if in_bytes else word

    tokens = ["<pad>", *sorted(set(tokenise("".join(CHINESE))))]
    speech = speak(map(" ".join, CHINESE), tokens, tokenise)
    lines = ["今天「天气」很好。", "书本好气二十", "我有21本书\uff01"]
    first, unspoken, last = align(speech.scores, lines, tokens)
    assert not unspoken.found
    assert [word.text for word in first.words] == ["今", "天", "「天", "气」", "很", "好。"]
    assert [word.text for word in last.words] == ["我", "有", "21", "本", "书\uff01"]
    check_times(first, speech.times[0])
    check_times(last, joined(speech.times[2], [1, 1, 3, 1, 1]))


def test_characters_share_their_token(align):
    tokens = ["<pad>", "今天", "很", "好"]
    speech = speak(["今天 很 好"], tokens, lambda word: [word])
    (start, end), *rest = speech.times[0]
    [segment] = align(speech.scores, ["今天很好"], tokens)
    check_times(segment, [(start, (start + end) / 2), ((start + end) / 2, end), *rest])


def test_marks_stay_with_their_character(align):
    tokens = ["<pad>", *sorted(set("สวัสดี"))]
    speech = speak(["ส วั ส ดี"], tokens, list)
    [segment] = align(speech.scores, ["สวัสดี"], tokens)
    assert [word.text for word in segment.words] == ["ส", "วั", "ส", "ดี"]
    check_times(segment, speech.times[0])
