"""Files of timed text, read back by other programs."""

import html
import itertools
import json
import math
import random
import shutil
import subprocess

import numpy as np
import pysubs2
import pytest
from praatio import textgrid

from seqwire.errors import InvalidArgumentError
from seqwire.text import Segment, Word, write

AWKWARD = [
    "a --> b",
    "<i>x</i> a < b > c",
    "R&D &amp; &#65;",
    '"quoted" \'too\' "',
    "C:\\New\\here",
    "00:00:01,000 --> 00:00:02.000",
    "one\n\n2\r\nthree\tfour\u2028five",
    "number\n42",
    "42",
    "NOTE WEBVTT",
    'item [1]: intervals [2]: text = "x"',
]
UNSPOKEN = Segment("never said", None, None, 0.0, False, [Word("never", None, None, 0.0, False)])


def timed(text, start=0.0, step=0.4, parts=None):
    words = [
        Word(part, start + index * step, start + (index + 0.75) * step, 0.5)
        for index, part in enumerate(parts or text.split())
    ]
    return Segment(text, words[0].start, words[-1].end, 0.5, words=words)


def visible(text):
    return " ".join(text.replace("\u2060", "").split())


def subtitles(folder, segments, suffix=".srt"):
    write(path := folder / f"talk{suffix}", segments)
    return [(cue.start, cue.end, cue.plaintext) for cue in pysubs2.load(str(path))]


def tiers(folder, segments):
    write(path := folder / "talk.TextGrid", segments)
    grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=False)
    return [[tuple(entry) for entry in grid.getTier(name).entries] for name in grid.tierNames]


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.mark.parametrize("suffix", [".srt", ".VTT"])
def test_subtitles_are_in_order_without_unspoken_lines(tmp_path, suffix):
    lines = [timed("Bye.", 3600), UNSPOKEN, Segment("", None, None), timed("Hi, you", 1)]
    expected = [(1000, 1700, "Hi, you"), (3_600_000, 3_600_300, "Bye.")]
    assert subtitles(tmp_path, lines, suffix) == expected


@pytest.mark.parametrize("text", AWKWARD)
def test_text_stays_text(tmp_path, text):
    lines, expected = [timed(text), timed(text, 10)], [visible(text)] * 2
    assert [visible(cue[2]) for cue in subtitles(tmp_path, lines)] == expected
    cues = subtitles(tmp_path, lines, ".vtt")
    assert [visible(html.unescape(cue[2])) for cue in cues] == expected
    segments, words = tiers(tmp_path, lines)
    assert [visible(entry[2]) for entry in segments] == expected
    assert [visible(entry[2]) for entry in words] == text.split() * 2


def test_braces_stay_visible(tmp_path):
    assert subtitles(tmp_path, timed("{\\an8} {x}"))[0][2] == "\uff5b\\an8\uff5d \uff5bx\uff5d"


@pytest.mark.parametrize("suffix", [".srt", ".vtt"])
def test_ffmpeg_reads_subtitles(tmp_path, suffix):
    write(path := tmp_path / f"a{suffix}", [timed(t, 10 * i) for i, t in enumerate(AWKWARD)])
    command = [program("ffmpeg"), "-v", "error", "-i", path, "-f", "ass", "-"]
    cues = pysubs2.SSAFile.from_string(subprocess.check_output(command, encoding="utf-8"))
    texts = [visible(cue.plaintext.replace("\\\\", "\\")) for cue in cues]
    assert texts == list(map(visible, AWKWARD))


def test_a_long_segment_is_cut_at_its_words_times(tmp_path):
    rng, words, now = random.Random(0), [], 0.0
    for _ in range(3000):
        words.append(Word("x" * rng.randint(1, 12), now, now := now + rng.uniform(0.1, 0.9)))
        now += rng.choice([0.02] * 20 + [0.5, 3])
    cues = subtitles(tmp_path, Segment(" ".join(w.text for w in words), 0, now, words=words))
    left = iter(words)
    for start, end, text in cues:
        own = list(itertools.islice(left, len(text.split())))
        assert text.split() == [word.text for word in own]
        assert (start, end) == (round(own[0].start * 1000), round(own[-1].end * 1000))
        assert end - start <= 7000
        assert all(after.start - word.end < 3 for word, after in itertools.pairwise(own))
        assert text.count("\n") <= 1
        assert max(map(len, text.splitlines())) <= 42
    assert next(left, None) is None
    assert len(cues) < 500


def test_cuts_prefer_punctuation(tmp_path):
    sentences = [
        "We drove all night to reach the coast, and slept in the car.",
        "It rained until noon on Sunday.",
    ]
    cues = subtitles(tmp_path, timed(" ".join(sentences)))
    assert [cue[2] for cue in cues] == [sentences[0].replace(", ", ",\n"), sentences[1]]


@pytest.mark.parametrize("by_character", [True, False], ids=["decoded", "aligned"])
def test_a_script_without_spaces(tmp_path, by_character):
    text = "今天天气很好、我们去「公园」散步吧。" * 10
    line = timed(text, step=0.2, parts=list(text)) if by_character else timed(text, step=40)
    rows = [row for cue in subtitles(tmp_path, line) for row in cue[2].splitlines()]
    assert "".join(rows) == text
    assert all(len(row) <= 21 and row[0] not in "、。」" and row[-1] != "「" for row in rows)


def test_a_word_with_no_time_reaches_only_the_line(tmp_path):
    line = timed("$5 is 10% off !")
    for word in line.words[::2]:
        word.start, word.end, word.found = None, None, False
    line.start, line.end = 0.4, 1.5
    assert subtitles(tmp_path, line) == [(400, 1500, line.text)]
    assert tiers(tmp_path, line) == [[(0.4, 1.5, line.text)], [(0.4, 0.7, "is"), (1.2, 1.5, "off")]]


def test_edited_text_and_text_without_words(tmp_path):
    line = timed("HELLO THERE", step=4)
    line.text = "Hello, there!"
    assert subtitles(tmp_path, line) == [(0, 7000, "Hello, there!")]
    assert len(subtitles(tmp_path, Segment("word " * 40, 0, 20))) == 3


def test_textgrid_joins_words_that_share_their_time(tmp_path):
    line = Segment("你好吗", 0, 2, words=[Word("你", 0, 1), Word("好", 0, 1), Word("吗", 2, 2)])
    assert tiers(tmp_path, line)[1] == [(0, 1, "你 好"), (2, 2.001, "吗")]
    assert tiers(tmp_path, [UNSPOKEN]) == [[], []]


def test_ctm_and_txt(tmp_path):
    lines = [timed("a\nb", 1), UNSPOKEN]
    write(tmp_path / "my talk.ctm", lines)
    write(tmp_path / "talk.txt", iter(lines))
    expected = "my_talk 1 1.000 0.300 a 0.500\nmy_talk 1 1.400 0.300 b 0.500\n"
    assert (tmp_path / "my talk.ctm").read_text() == expected
    assert (tmp_path / "talk.txt").read_text() == "a b\n"


def test_sclite_scores_a_ctm(tmp_path):
    write(tmp_path / "talk.ctm", timed("one two tree four"))
    (tmp_path / "talk.stm").write_text("talk 1 ada 0 2 one two three four\n")
    command = [program("sctk"), "sclite", "-r", "talk.stm", "stm", "-h", "talk.ctm", "ctm"]
    report = subprocess.check_output([*command, "-o", "pra", "stdout"], cwd=tmp_path, text=True)
    assert "(#C #S #D #I) 3 1 0 0" in report


def test_json_keeps_everything(tmp_path):
    other = Segment("b", 0, 1, score=-math.inf)
    line = Segment(AWKWARD[6], np.float32(0.5), 1, alternatives=[other], score=np.float32(-2))
    write(tmp_path / "talk.json", [line, UNSPOKEN])
    saved = json.loads((tmp_path / "talk.json").read_bytes())
    first, second = saved["segments"]
    assert saved["format_version"] == 1
    assert (first["text"], first["start"], first["score"]) == (line.text, 0.5, -2)
    assert first["alternatives"][0]["score"] is None
    assert [Word(**word) for word in second["words"]] == UNSPOKEN.words


@pytest.mark.parametrize(
    ("name", "segments", "message"),
    [
        ("a.doc", [], "suffix"),
        ("a.srt", "hello", r"segments\[0\] is a str"),
        ("a.srt", Segment("a", 2, 1), r"segments\[0\].end is 1"),
        ("a.json", Segment("a", 0, 1, words=[Word("a", math.nan, 1)]), r"words\[0\].start is nan"),
        ("a.vtt", Segment("a", None, None), "start is None"),
        ("a.vtt", Segment("a b", 0, 1, words=[Word("c", 0, 1)]), "'c' is not in 'a b'"),
        ("a.ctm", Segment("a", 0, 1), "without words"),
        ("a.TextGrid", [timed("a b"), timed("c")], "overlap"),
        ("a.txt", [timed("a"), timed("\ud800")], "surrogate"),
    ],
)
def test_an_error_leaves_the_old_file(tmp_path, name, segments, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(InvalidArgumentError, match=message):
        write(tmp_path / name, segments)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
