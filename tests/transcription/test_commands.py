"""`seqwire transcribe` and `seqwire align`."""

import argparse
import json

import pytest

from helpers.acoustic import RATE, babble, runners_up, write_wav
from helpers.processes import Server, after, run_python
from seqwire import text
from seqwire_cli.recordings import find_targets

pytest.importorskip("av")
pysubs2 = pytest.importorskip("pysubs2")


@pytest.fixture
def command(speech_server, empty_folder):
    def run(name, *arguments):
        return run_python(
            *after("", name), *arguments, env={"SEQWIRE_ADDRESS": speech_server.address}
        )

    return run


def json_words(path):
    return [
        word["text"] for each in json.loads(path.read_text())["segments"] for word in each["words"]
    ]


def test_a_folder_turns_a_recording_into_subtitles(command, tiny, tmp_path, rng):
    write_wav(tmp_path / "talk.wav", clip := babble(rng, 12))
    done = command("transcribe", "talk.wav", "--model", tiny["wav2vec2"].folder, "-o", "talk.srt")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    cues, wanted = pysubs2.load("talk.srt"), tiny["wav2vec2"].words(clip, 0.02)
    assert " ".join(cue.plaintext for cue in cues).split() == [word[0] for word in wanted]
    assert (cues[0].start, cues[-1].end) == (round(1e3 * wanted[0][1]), round(1e3 * wanted[-1][2]))


def test_a_bad_file_stops_no_other(command, tiny, tmp_path, rng):
    clips = {"a": babble(rng, 2), "b é": babble(rng, 3), "silent": 0 * babble(rng, 1)}
    files = [write_wav(tmp_path / f"{name}.wav", clip).name for name, clip in clips.items()]
    (tmp_path / "notes.mp3").write_text("not audio")
    (tmp_path / "empty.wav").touch()
    files[1:1] = "notes.mp3", "empty.wav", "absent.wav"
    done = command("transcribe", *files, "--model=local", "-o", "out", "--format=JSON")
    assert done.returncode == 1
    reasons = ["notes.mp3 is not audio", "empty.wav is empty", "No such file"]
    assert all(map(str.__contains__, lines := done.stderr.splitlines(), reasons)), lines
    assert len(lines) == len(list((tmp_path / "out").iterdir())) == 3
    assert json_words(tmp_path / "out" / "silent.json") == []
    for name in ("a", "b é"):
        wanted = [word[0] for word in tiny["local"].words(clips[name], 0.02)]
        assert json_words(tmp_path / "out" / f"{name}.json") == wanted


def test_a_file_that_the_server_refuses_stops_no_other(backend, tiny, empty_folder, tmp_path, rng):
    write_wav(tmp_path / "a.wav", babble(rng, 1))
    write_wav(tmp_path / "b\udce9.wav", babble(rng, 1))
    (tmp_path / "a.txt").write_text("A\n" * 100_000)
    (tmp_path / "b.txt").write_text("A")
    options = f"--backend={backend}", f"--model=local={tiny['local'].folder}"
    arguments = "a.wav", "a.txt", "b\udce9.wav", "b.txt", "--model=local", "--jobs=1", "-o", "out"
    with Server("--listen=127.0.0.1:0", "--session-memory=3MB", *options) as server:
        env = {"SEQWIRE_ADDRESS": server.address}
        done = run_python(*after("", "align"), *arguments, "--format=ctm", env=env)
    assert (done.returncode, done.stderr[:21]) == (1, "seqwire: a.wav: needs")
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["b\udce9.ctm"]


@pytest.mark.parametrize("option", ["--hotwords", "--lm"])
def test_a_result_replaces_no_list_of_words(command, tmp_path, option):
    (tmp_path / "a.txt").write_text("Asterisk")
    done = command("transcribe", "a.wav", "--model=local", option, "a.txt", "-o.", "--format=txt")
    assert "would replace the input a.txt" in done.stderr


def test_letter_case_does_not_tell_results_apart_on_macos(monkeypatch, tmp_path):
    files, options = (
        [tmp_path / "a.wav", tmp_path / "A.mp3"],
        {"output": str(tmp_path), "format": None},
    )
    assert len(set(find_targets(options, files, files))) == 2
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(argparse.ArgumentError, match="would replace the result"):
        find_targets(options, files, files)


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_language_model_and_hot_words_apply(
    command, speech, tiny, with_lm, tmp_path, rng, in_a_file
):
    write_wav(tmp_path / "talk.wav", clip := babble(rng, 4))
    lm, alphabet = with_lm / "words.arpa", speech.model("local").info.alphabet
    decoder = text.Decoder(speech, alphabet, text.LanguageModel(speech, lm))
    hotwords = ["bad", *runners_up(decoder, tiny["local"].logits(clip))]
    (tmp_path / "words.txt").write_text(" \r\n\r\n".join(hotwords), "utf-8-sig")
    options = "--lm", lm, "--hotwords", "words.txt" if in_a_file else ", ".join(hotwords)
    done = command("transcribe", "talk.wav", "--model", "local", *options)
    wanted = speech.model("with_lm").transcribe(clip, hotwords, sample_rate=RATE)
    assert done.stdout.splitlines() == [f"{s.start:.2f}\t{s.end:.2f}\t{s.text}" for s in wanted]
    assert wanted != speech.model("with_lm").transcribe(clip, sample_rate=RATE)


def test_a_transcript_is_aligned(command, speech, tiny, tmp_path, rng):
    write_wav(tmp_path / "talk.wav", clip := babble(rng, 10))
    words = [word.lower() for word, *_ in tiny["local"].words(clip, 0.02)]
    lines = [" ".join(words[:7]), " ".join(words[7:])]
    (tmp_path / "talk.txt").write_text("\r\n\r\n".join(lines), "utf-8-sig")
    done = command("align", "talk.wav", "talk.txt", "--model", "local", "-o", "talk.TextGrid")
    assert done.returncode == 0, done.stderr
    text.write("wanted.TextGrid", speech.model("local").align(clip, lines, sample_rate=RATE))
    assert (tmp_path / "talk.TextGrid").read_text() == (tmp_path / "wanted.TextGrid").read_text()


@pytest.mark.parametrize(
    ("reason", "arguments"),
    [
        ("--model is needed", "transcribe a.wav"),
        ("is no folder", "transcribe a.wav --model absent/"),
        ("wav2vec2", "transcribe a.wav --model absent"),
        ("does not end in .srt", "transcribe a.wav --model local -o a.doc"),
        ("needs --output", "transcribe a.wav --model local --format srt"),
        ("does not end in .vtt", "transcribe a.wav --model local --format vtt -o a.srt"),
        ("need a folder", "transcribe a.wav b.wav --model local -o a.srt"),
        ("would replace the result for a.wav", "transcribe a.wav a.mp3 --model local -o out"),
        ("would replace the input a.txt", "align a.wav a.txt --model local -o a.txt"),
        ("needs a transcript", "align a.wav --model local"),
    ],
)
def test_a_mistake_is_named_before_any_work(command, reason, arguments):
    done = command(*arguments.split())
    assert done.returncode != 0
    assert reason in done.stderr
    assert "Traceback" not in done.stderr
