"""Kaldi's data directories and audio. kaldi-native-io and the `wave` module write the files."""

import doctest
import gzip
import pickle
import re
import struct
import wave
from pathlib import Path

import kaldi_native_io
import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.processes import ROOT
from helpers.tables import CAT, put
from seqwire import kaldi

RATE = 8000
MONO = np.arange(-RATE, RATE, dtype="<i2")[None]  # Two seconds.
STEREO = np.stack([MONO[0, :RATE], np.resize([32767, -32768], RATE)]).astype("<i2")

# Each file's text, and the values of its keys.
FILES = {
    "text": ("u1 [noise] héllo  world\nu2 1 2\nu3\n", ["[noise] héllo  world", "1 2", ""]),
    "utt2spk": ("u1 0103\nu2 0103\nu3 7\n", ["0103", "0103", "7"]),
    "spk2utt": ("0103 u1 u2\n7 u3\n", [["u1", "u2"], ["u3"]]),
    "spk2gender": ("0103 f\n7 m\n", ["f", "m"]),
    "segments": (
        "u1 r1 0.10007 0.30019\nu2 r2 0.5 1.4 1\nu3 r1 1.5 -1\n",
        [("r1", 0.10007, 0.30019, None), ("r2", 0.5, 1.4, 1), ("r1", 1.5, None, None)],
    ),
    "utt2dur": ("u1 0.2 \nu2 5e-1 \nu3 1 \n", [0.2, 0.5, 1.0]),
    "reco2dur": ("r1 2\nr2 1\n", [2.0, 1.0]),
    "utt2num_frames": ("u1 18 \nu2 48 \nu3 48 \n", [18, 48, 48]),
    "reco2file_and_channel": ("r1 sw1 A\nr2 sw1 B\n", [["sw1", "A"], ["sw1", "B"]]),
    "utt2accent": ("u1 north east\nu2 2\nu3 -\n", ["north east", "2", "-"]),
}


def write_wav(name, samples, width=2):
    with wave.open(name, "wb") as file:
        file.setparams((len(samples), width, RATE, 0, "NONE", ""))
        file.writeframes(samples.T.tobytes())
    return Path(name).read_bytes()


def read_wav(data):
    [(_, audio)] = kaldi.read_table(put("wav.scp", f"r {put('r.wav', data)}\n"))
    return audio


def check(audio, samples):
    np.testing.assert_array_equal(audio.samples, samples.astype(np.float32), strict=True)
    assert audio.sample_rate == RATE


@pytest.fixture(autouse=True)
def _work_beside_a_data_directory(empty_folder):
    Path("data/train/split2").mkdir(parents=True)
    for name, (text, _) in FILES.items():
        put(f"data/train/{name}", text)
    write_wav("r1.wav", MONO)
    write_wav("r 2.wav", STEREO)
    put("data/train/wav.scp", "r1 r1.wav\nr2 r 2.wav\n")
    put("data/train/frame_shift", "0.01\n")
    for name, kind, keys, value in [
        ("feats", "FloatMatrix", ["u1", "u2", "u3"], np.ones((18, 13), "f4")),
        ("vad", "FloatVector", ["u1", "u2", "u3"], np.ones(18, "f4")),
        ("cmvn", "DoubleMatrix", ["0103", "7"], np.ones((2, 14))),
    ]:
        specifier = f"ark,scp:{name}.ark,data/train/{name}.scp"
        with getattr(kaldi_native_io, f"{kind}Writer")(specifier) as writer:
            for key in keys:
                writer.write(key, value)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "save",
    [
        pytest.param(str, id="as Kaldi does"),
        pytest.param(lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"), id="on Windows"),
        pytest.param(lambda text: re.sub(r"(?m)^(\S+) ", r" \1\t", text).rstrip(), id="typed"),
        pytest.param(lambda text: text.replace("\n", "\n\ufeff"), id="joined by cat"),
    ],
)
def test_each_file_has_its_own_kind_of_value(name, save):
    text, values = FILES[name]
    expected = [(line.split()[0], v) for line, v in zip(text.splitlines(), values, strict=True)]
    put(name, save(text))
    table = list(kaldi.read_table(name))
    assert table == expected
    assert all(isinstance(got, type(v)) for (_, got), v in zip(table, values, strict=True))
    for path in [f"ark:{name}", put(f"{name}.gz", gzip.compress(Path(name).read_bytes()))]:
        assert list(kaldi.Table(path).items()) == expected


def test_a_transcript_is_never_a_path_or_a_command():
    put("text", "u1 r1.wav\nu2 touch ran |\nu3 \ufeffhello\n")
    table = kaldi.read_table("text", allow_commands=True)
    assert [text for _, text in table] == ["r1.wav", "touch ran |", "hello"]
    assert not Path("ran").exists()


def test_a_transcript_that_opens_like_a_wav_file_is_text():
    assert list(kaldi.read_table(put("text", "u1 RIFF ON WAVE\n"))) == [("u1", "RIFF ON WAVE")]


def test_another_name_needs_a_kind():
    put("hyp.txt", "u1 goodbye now\n")
    for path in ["hyp.txt", "ark:hyp.txt"]:
        with pytest.raises(seqwire.InvalidArgumentError, match="kind="):
            list(kaldi.read_table(path))
    assert kaldi.Table("hyp.txt", kind="tokens") == {"u1": ["goodbye", "now"]}
    assert kaldi.Table("data/train/wav.scp", kind="text") == {"r1": "r1.wav", "r2": "r 2.wav"}
    assert kaldi.Table("data/train/utt2spk", kind="int") == {"u1": 103, "u2": 103, "u3": 7}
    with refused("kind"):
        kaldi.read_table("hyp.txt", kind=str)


def test_a_transcript_may_hold_any_white_space():
    assert kaldi.Table(put("text", "u1 你\u3000好\xa0!\n")) == {"u1": "你\u3000好\xa0!"}


def test_a_nul_that_opens_the_first_transcript_is_named():
    with pytest.raises(seqwire.InvalidArgumentError, match=r"line 1: .*NUL"):
        kaldi.Table(put("text", "u1 \0yes\n"))


@pytest.mark.parametrize("name", ["text", "utt2note"])
@pytest.mark.parametrize("count", [1, 2, 2000])
@pytest.mark.parametrize("words", ["[ ... ] yes", "[ 12 ] yes", "[ - ]", "[ ] a", "[ 1st ]", "[a]"])
def test_a_transcript_that_opens_like_an_array_is_text(name, count, words):
    expected = [(f"u{n}", words) for n in range(count)]
    assert list(kaldi.read_table(put(name, "\n".join(map(" ".join, expected))))) == expected


def test_a_transcript_that_is_a_number_in_brackets_is_text():
    assert kaldi.Table(put("text", "u1 [ 12 ]\nu2 no\n")) == {"u1": "[ 12 ]", "u2": "no"}
    put("data/train/text", "u1 [ 12 ]\n")
    table = kaldi.DataDirectory("data/train")["text"]
    assert table["u1"] == pickle.loads(pickle.dumps(table))["u1"] == "[ 12 ]"


@pytest.mark.parametrize("value", ["[ -1.5e-3 NaN -inf .5 ]", "[1 2]", "[ ]", "[ 1; 2 ]"])
def test_vectors_in_text_may_have_a_data_directorys_name(value):
    for shift in range(32):  # The bytes that are looked at end at each place in an entry.
        put("text", " " * shift + f"u {value}\n" * 1200)
        assert isinstance(next(kaldi.read_table("text"))[1], np.ndarray)


def test_a_missing_key_or_table_says_what_lacks_it():
    data = kaldi.DataDirectory("data/train")
    with pytest.raises(KeyError, match="data/train has no table 'stm'"):
        data["stm"]
    with pytest.raises(KeyError, match="segments has no key 'u9'"):
        data.wave("u9")
    Path("data/train/segments").unlink()
    with pytest.raises(KeyError, match=r"wav\.scp has no key 'u9'"):
        kaldi.DataDirectory("data/train").wave("u9")


def test_directories_are_compared_by_their_values():
    data = kaldi.DataDirectory("data/train")
    assert data == kaldi.DataDirectory("data/train")
    assert data["wav.scp"] != kaldi.Table(put("wav.scp", "r1 r1.wav\nr2 r1.wav\n"))


@pytest.mark.parametrize("binary", [True, False])
def test_an_archive_may_have_a_data_directorys_name(binary):
    kaldi.write_table("text", {"u": [[1.5]]}, binary=binary)
    assert [array.tolist() for _, array in kaldi.read_table("text")] == [[[1.5]]]


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("utt2spk", "u9", "one word"),
        ("utt2spk", "u9 Ada Lovelace", "one word"),
        ("utt2dur", "u9 1,5", "one number"),
        ("utt2num_frames", "u9 1.5", "integer"),
        ("utt2num_frames", "u9 1_000", "integer"),
        *(
            ("segments", f"u9 r1 {times}", "a later end")
            for times in ["1", "2 1", "-1 1", "0 nan", "0:01 0:02", "0 1 A", "0 1 -1", "0 1 0 0"]
        ),
        ("text", "u9 café".encode("latin-1"), "UTF-8"),
        ("text", "u9 hello".encode("utf-16"), "UTF-8"),
        ("text", "u8 one\ru9 two\r", "lines end in"),
        ("wav.scp", "r8 r1.wav\rr9 r1.wav\r", "lines end in"),
        ("text", "u9 one\0two", "NUL"),
        ("text", "u9\u3000你好", "U+3000"),
        ("text", "u9\xa0hello world", "U+00A0"),
        ("utt2spk", "u9 s1\xa0", "U+00A0"),
        ("spk2utt", "s9 u8\u2003u9", "U+2003"),
        ("segments", "u9 r1\u202f 0 1", "U+202F"),
        ("utt2dur", "u9 1.5\xa0", "U+00A0"),
        ("wav.scp", "r9\xa0r1.wav", "U+00A0"),
        ("text", "u8 no line break\ufeffu9 two", "byte-order mark"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(name, line, cause):
    before = Path("data/train", name).read_bytes()
    put(name, before + (line.encode() if isinstance(line, str) else line))
    with refused(name) as caught:
        list(kaldi.read_table(name))
    assert f"line {len(before.splitlines()) + 1}: " in str(caught.value)
    assert cause in str(caught.value)


def test_a_wav_scp_gives_what_the_library_reads():
    with kaldi_native_io.SequentialWaveReader("scp:data/train/wav.scp") as reader:
        theirs = {key: value.data.numpy().copy() for key, value in reader}
    table = dict(kaldi.read_table("data/train/wav.scp"))
    assert list(table) == list(theirs) == ["r1", "r2"]
    for key, audio in table.items():
        check(audio, theirs[key])


def test_an_archive_of_waves():
    with (
        kaldi_native_io.SequentialWaveReader("scp:data/train/wav.scp") as reader,
        kaldi_native_io.WaveWriter("ark,scp:w.ark,w.scp") as writer,
    ):
        for key, value in reader:
            writer.write(key, value)
    for name in ["w.ark", "w.scp"]:
        for table in [dict(kaldi.read_table(name)), kaldi.Table(name)]:
            check(table["r2"], STEREO)
            check(table["r1"], MONO)
    with refused("w.ark"):
        kaldi.read_matrix("w.ark:3")


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_a_wav_written_to_a_pipe_ends_with_its_data(size):
    data = write_wav("r.wav", STEREO)
    check(read_wav(data[:40] + struct.pack("<I", size) + data[44:]), STEREO)


def test_an_extensible_header_and_tags_around_the_samples():
    data, tag = write_wav("r.wav", STEREO), b"LIST\3\0\0\0abc\0"
    extension = struct.pack("<HHIH14x", 22, 16, 3, 1)
    body = b"WAVE" + tag + b"fmt \x28\0\0\0\xfe\xff" + data[22:36] + extension + data[36:] + tag
    data = b"RIFF" + struct.pack("<I", len(body)) + body
    check(read_wav(data), STEREO)
    table = dict(kaldi.read_table(put("w.ark", b"a " + data + b"b " + data)))
    check(table["b"], STEREO)


def test_every_truncation_of_a_wav_raises():
    data = write_wav("r.wav", STEREO[:, :3])
    check(read_wav(data), STEREO[:, :3])
    for size in range(len(data)):
        with pytest.raises(seqwire.InvalidArgumentError, match=r"r\.wav is truncated"):
            read_wav(data[:size])


def test_other_audio_is_named_with_the_way_to_convert_it():
    for data, what in [
        (write_wav("r.wav", MONO, width=4), "32-bit WAV"),
        (b"fLaC\0\0\0\x22", "FLAC"),
        (b"NIST_1A\n   1024\n", "NIST SPHERE"),
    ]:
        with pytest.raises(seqwire.UnsupportedError, match=f"r.wav is {what}.*with a command"):
            read_wav(data)


def test_a_whole_directory_is_read():
    data = kaldi.DataDirectory("data/train")
    assert set(data) == {*FILES, "wav.scp", "feats.scp", "vad.scp", "cmvn.scp"}
    for each in [data, pickle.loads(pickle.dumps(data))]:
        assert each.utterances == ("u1", "u2", "u3")
        assert {name: list(each[name].values()) for name in FILES} == {
            name: values for name, (_, values) in FILES.items()
        }
        assert each["cmvn.scp"][each["utt2spk"]["u2"]].shape == (2, 14)
        assert (each["feats.scp"]["u3"].shape, each["vad.scp"]["u3"].shape) == ((18, 13), (18,))
    data["spk2utt"]["7"].clear()
    assert data["spk2utt"]["7"] == ["u3"]


def test_segments_cut_as_extract_segments_does():
    data = kaldi.DataDirectory("data/train")
    check(data.wave("u1"), MONO[:, 801:2402])  # To the nearest sample.
    check(data.wave("u2"), STEREO[1:, 4000:])  # One channel, and 0.4 s past the end.
    check(data.wave("u3"), MONO[:, 12000:])
    with pytest.raises(KeyError):
        data.wave("r1")


def test_without_segments_a_recording_is_an_utterance():
    for name in ["segments", "utt2spk", "feats.scp"]:
        Path("data/train", name).unlink()
    data = kaldi.DataDirectory("data/train")
    assert data.utterances == ("r1", "r2")
    check(data.wave("r2"), STEREO)


@pytest.mark.parametrize(
    ("segment", "cause"),
    [
        ("r1 1 2.6", "the recording's 2 s"),
        ("r1 2.1 -1", "the recording's 2 s"),
        ("r2 0 1 2", "a channel from 0 to 1"),
        ("r9 0 1", "'r9'; expected a key of wav.scp"),
    ],
)
def test_a_segment_outside_its_recording_is_refused(segment, cause):
    put("data/train/segments", f"u1 {segment}\n")
    with pytest.raises(seqwire.InvalidArgumentError, match=f"utterance 'u1': .*{cause}"):
        kaldi.DataDirectory("data/train").wave("u1")


def test_a_recordings_command_runs_only_when_allowed_and_then_once():
    put("data/train/wav.scp", "".join(f"r{n} echo {n} >> runs && {CAT} r1.wav |\n" for n in "12"))
    put("data/train/segments", "".join(f"u{n} r{n % 2 + 1} {n / 4} -1\n" for n in range(6)))
    with pytest.raises(seqwire.InvalidArgumentError, match="allow_commands=True"):
        kaldi.DataDirectory("data/train").wave("u0")
    assert not Path("runs").exists()
    data = kaldi.DataDirectory("data/train", allow_commands=True)
    for n in range(6):
        check(data.wave(f"u{n}"), MONO[:, n * 2000 :])
    assert Path("runs").read_text().split() == ["1", "2"]


def test_what_is_no_data_directory_is_refused():
    with refused("data"):
        kaldi.DataDirectory("data")
    with pytest.raises(FileNotFoundError, match="absent"):
        kaldi.DataDirectory("absent")
    Path("data/train/wav.scp").unlink()
    with pytest.raises(seqwire.InvalidArgumentError, match=r"without wav\.scp"):
        kaldi.DataDirectory("data/train").wave("u1")


def test_the_page_shows_what_its_sessions_print():
    page = (ROOT / "docs" / "kaldi-files.md").read_text("utf-8")
    text = "".join(re.findall("```pycon\n(.*?)```", page, re.S))
    test = doctest.DocTestParser().get_doctest(text, {"kaldi": kaldi}, "page", None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted > failed == 0
