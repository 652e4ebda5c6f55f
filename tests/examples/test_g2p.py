"""examples/g2p.py, on a made-up language."""

import itertools
import re
import runpy

import pytest

from helpers.processes import PATIENCE_SECONDS, ROOT, Server, eventually, python, run_python

EXAMPLE = ROOT / "examples" / "g2p.py"
SOUNDS = {"a": "AA", "b": "B", "i": "IY", "x": "K S"}
WORDS = ["".join(letters) for n in (2, 3) for letters in itertools.product(SOUNDS, repeat=n)]


@pytest.fixture
def load_words(tmp_path):
    def load(dictionary, test_words=None):
        paths = [tmp_path / "dictionary", None if test_words is None else tmp_path / "words"]
        for path, text in zip(paths, [dictionary, test_words], strict=True):
            if text is not None:
                path.write_text(text)
        return runpy.run_path(str(EXAMPLE))["load_words"](*paths)

    return load


def test_it_learns_the_language_and_never_the_held_out_words(server, tmp_path):
    entries = {word: " ".join(SOUNDS[letter] for letter in word) for word in WORDS}
    entries["xib"] = "SECRET"  # A phone that only a held-out word has.
    held_out = ["abi", "bax", "bia", "ixa", "xab", "xib"]
    (tmp_path / "dictionary").write_text("".join(f"{w} {entries[w]}\n" for w in WORDS))
    (tmp_path / "words").write_text("\n".join(held_out))
    done = run_python(
        EXAMPLE, "--dictionary", tmp_path / "dictionary", "--test-words", tmp_path / "words",
        "--epochs", 100, env={"SEQWIRE_ADDRESS": server.address},
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    assert "74 words to learn, 6 held out" in done.stdout
    assert "word error 16.67%" in done.stdout
    assert re.search(r"xib +K S IY B  \(dictionary: SECRET\)", done.stdout)


def test_after_a_restart_it_carries_on_to_the_same_loss(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("g2p")
    entries = (f"{word} {' '.join(SOUNDS[letter] for letter in word)}\n" for word in WORDS)
    (folder / "dictionary").write_text("".join(entries))
    command = EXAMPLE, "--dictionary", folder / "dictionary", "--epochs", 100, "--save-every"
    env = {"SEQWIRE_ADDRESS": f"unix:{folder}/s", "TMPDIR": str(folder)}
    options = "--listen", env["SEQWIRE_ADDRESS"], "--backend", backend
    with Server(*options) as first, python(*command, 0.05, env=env) as example:
        assert eventually(lambda: list(folder.glob("*/g2p.safetensors")))
        first.process.kill()
        first.process.wait()
        with Server(*options):
            interrupted, _ = example.communicate(timeout=PATIENCE_SECONDS)
            straight = run_python(*command, 1000, env=env).stdout
    assert "carrying on from step" in interrupted
    assert interrupted.split("to a loss of")[1] == straight.split("to a loss of")[1]


def test_the_default_words_are_english_with_cmus_phones():
    training, test = runpy.run_path(str(EXAMPLE))["load_words"](None, None)
    lexicon = training | test
    assert len(lexicon) > 125_000
    assert lexicon["read"] == [["R", "EH", "D"], ["R", "IY", "D"]]
    assert len({phone for spoken in lexicon.values() for each in spoken for phone in each}) == 39


def test_every_pronunciation_of_a_held_out_word_is_held_out(load_words):
    dictionary = ";;; A comment\nREAD  R IY D\nred R EH D # another\n\nread(2) R EH D\n"
    training, test = load_words(dictionary, "Read\n")
    assert training == {"red": [["R", "EH", "D"]]}
    assert test == {"read": [["R", "IY", "D"], ["R", "EH", "D"]]}


def test_a_tab_ends_the_word(load_words):
    training, _ = load_words("a la\tAA L AA\r\nb\tB\tIY\t\r\n,comma K\r\nc S\r\n", "c")
    assert training == {"a la": [["AA", "L", "AA"]], "b": [["B", "IY"]], ",comma": [["K"]]}


def test_the_default_split_is_a_tenth_whatever_the_order(load_words):
    lines = [f"word{number} W\n" for number in range(1000)]
    training, test = load_words("".join(lines))
    assert 70 < len(test) == 1000 - len(training) < 130
    assert not training.keys() & test.keys()
    assert load_words("".join(reversed(lines)))[1] == test


@pytest.mark.parametrize(
    ("dictionary", "test_words", "complaint"),
    [
        (None, None, "cannot read"),
        ("a AA\nb\n", None, "line 2"),
        ("ab,AA B\n", None, "line 1.*commas"),
        ('"ab";"AA B"\n', None, "line 1.*semicolons"),
        ("ab\t0.99\tAA B\n", None, "line 1.*probabilities"),
        ("a AA\nb B\n", "c\n", r"not in .*\['c'\]"),
        ("a AA\nb B\n", "a\nb\n", "some, but not all"),
        ("", None, "some, but not all"),
    ],
)
def test_bad_files_are_explained(load_words, dictionary, test_words, complaint):
    with pytest.raises(SystemExit, match=complaint):
        load_words(dictionary, test_words)
