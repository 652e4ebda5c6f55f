"""N-gram models: their files, and the check of their arrays."""

import gzip
import itertools
import re

import numpy as np
import pytest
import safetensors.numpy

from helpers.ngrams import as_model, word_score, write_arpa
from seqwire._shared.text import arpa, ngram_files
from seqwire._shared.text.ngram_files import read_ngrams, write_ngrams
from seqwire._shared.text.ngrams import check
from seqwire.errors import InvalidArgumentError, UnsupportedError

ARPA = b"""\\data\\
ngram 1=3
ngram 2=2

\\1-grams:
-99\t<s>\t-0.5
-1\ta\t-0.25
-2\tb

\\2-grams:
-0.75\t<s> b
-1.5\t<s> a

\\end\\
"""
MODEL = {
    ("<s>",): (-99, -0.5),
    ("a",): (-1, -0.25),
    ("b",): (-2, 0),
    ("<s>", "a"): (-1.5, 0),
    ("<s>", "b"): (-0.75, 0),
}


@pytest.fixture
def read(tmp_path):
    def read(data, progress=None):
        (tmp_path / "model").write_bytes(data)
        check(ngrams := read_ngrams(tmp_path / "model", progress))
        return ngrams

    return read


@pytest.fixture
def saved(tmp_path, read):
    with (tmp_path / "saved").open("wb") as file:
        write_ngrams(file, read(ARPA))
    return (tmp_path / "saved").read_bytes()


@pytest.fixture(params=[16, arpa.BLOCK_BYTES])
def blocks(request, monkeypatch):
    monkeypatch.setattr(arpa, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("order", range(1, 7))
def test_scores_are_those_of_the_file(tmp_path, order, pruned, blocks):
    words = ["é", "\\x", "a\xa0b", "x" * 15, "x" * 16, "x" * 17]
    for seed in range(4):
        model = write_arpa(tmp_path / "m", seed, order, words, unk=seed % 2, pruned=pruned)
        check(ngrams := read_ngrams(tmp_path / "m"))
        found = as_model(ngrams)
        assert found.keys() == {ngram[: n + 1] for ngram in model for n in range(len(ngram))}
        for context, word in itertools.product(found, words):
            expected = word_score(model, context, word)
            assert word_score(found, context, word) == pytest.approx(expected, abs=1e-5)


VARIANTS = {
    "plain": ARPA,
    "gzip": gzip.compress(ARPA, mtime=0),
    "BOM and CRLF": b"\xef\xbb\xbf" + ARPA.replace(b"\n", b"\r\n"),
    "spaces": ARPA.replace(b"\t", b"  ").replace(b"\n", b" \n "),
    "no empty lines": ARPA.replace(b"\n\n", b"\n").strip(),
    "preamble": b"It begins at \\data\\\n\\1-grams:\n\xff\n" + ARPA,
    "padded counts": ARPA.replace(b"ngram ", b"ngram  ").replace(b"=", b"=     "),
    "long numbers": ARPA.replace(b"-0.75", b"-7.500000000000000000e-01"),
    "unused back-off": ARPA.replace(b"<s> a", b"<s> a\t-1"),
}


@pytest.mark.parametrize("data", VARIANTS.values(), ids=VARIANTS)
def test_variants(read, data, blocks):
    counts = []
    assert as_model(read(data, counts.append)) == MODEL
    assert sum(counts) == len(data)


def test_minus_infinity_and_an_empty_order(read):
    data = ARPA.replace(b"-99", b"-inf").replace(b"2=2", b"2=2\nngram 3=0")
    ngrams = read(data.replace(b"\\end", b"\\3-grams:\n\\end"))
    assert (ngrams.order, as_model(ngrams)) == (3, MODEL | {("<s>",): (-np.inf, -0.5)})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (ARPA, b"", "no \\data\\ line"),
        (ARPA, b"mmap lm http://kheafield.com/code format version 5\n\0", "the ARPA file that"),
        (ARPA, b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\\data", b"iARPA\n\\data", "compile-lm"),
        (b"2=2", b"3=2", "line 3: the text is 'ngram 3=2'"),
        (b"1=3", b"1=0", "count of 1-grams"),
        (b"2=2", b"2=3", "line 10: the number of 2-grams is 2; expected 3"),
        (b"\\2-", b"\\3-", "line 10: the next heading is '\\3-grams:'"),
        (b"\\end\\", b"", "cut short"),
        (b"-1\t", b"-1,0\t", "line 7: the log probability is '-1,0'"),
        (b"-1\t", b"nan\t", "line 7: the log probability is 'nan'"),
        (b"-0.25", b"1e39", "line 7: the back-off weight is '1e39'"),
        (b"\tb\n", b"\t\xe9\n", "line 8: the word is '\\xe9'; expected UTF-8"),
        (b"\tb\n", b"\ta\n", "line 11: a word is 'b'"),
        (b"<s> a", b"<s>", "line 12: the entry is '-1.5 <s>'"),
        (b"<s> a", b"<s> b", "line 12: the n-gram is '<s> b', as on line 11"),
        pytest.param(b"<s> a", b"a" * (2 << 20), "line 12: the length", id="long line"),
    ],
)
def test_errors_name_the_line(read, old, new, message, blocks):
    with pytest.raises(InvalidArgumentError, match=re.escape(message)):
        read(ARPA.replace(old, new))


def test_order_seven_is_unsupported(read):
    with pytest.raises(UnsupportedError, match="is 7; expected 1 to 6"):
        read(b"\\data\\\n" + b"".join(b"ngram %d=1\n" % n for n in range(1, 8)))


def test_saved_form(read, saved, monkeypatch):
    counts = []
    assert as_model(read(saved, counts.append)) == MODEL
    assert sum(counts) == len(saved)
    with pytest.raises(InvalidArgumentError, match="no language model"):
        read(safetensors.numpy.save({"weight": np.zeros(1)}))
    monkeypatch.setattr(ngram_files, "FORMAT_VERSION", 0)
    with pytest.raises(UnsupportedError, match="format version 1"):
        read(saved)


def test_damage_is_reported_or_harmless(read, saved):
    for data in saved, VARIANTS["gzip"]:
        for place in range(len(data)):
            with pytest.raises(InvalidArgumentError):
                read(data[:place])
            try:
                ngrams = read(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
            except (InvalidArgumentError, UnsupportedError):
                continue
            assert as_model(ngrams) == MODEL


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("order", 7, "order is 7"),
        ("order", 1, "len(backoffs)"),
        ("order", 3, "len(backoffs)"),
        ("words", [], "len(words)"),
        ("words", ["a", "", "b"], "words[1]"),
        ("words", ["a", "b", "c\td"], "words[2]"),
        ("words", ["a", "b", "a"], "listed 2 times"),
        ("scores", np.zeros(5), "scores is float64[5]"),
        ("scores", np.float32([0, 0]), "len(scores)"),
        ("scores", np.float32([0, 0, 0, np.nan, 0]), "scores[3] is nan"),
        ("backoffs", np.float32([0, np.inf, 0]), "backoffs[1] is inf"),
        ("children", np.int32([3, 5]), "len(children)"),
        ("children", np.int32([3, 5, 5, 6]), "range of children"),
        ("children", np.int32([3, 9, 5, 5]), "children[2] is 5"),
        ("last_words", np.int32([0, 1, 2, -1, 2]), "last_words[3] is -1"),
        ("last_words", np.int32([0, 1, 2, 1, 3]), "last_words[4] is 3"),
        ("last_words", np.int32([0, 1, 2, 1, 1]), "last_words[4] is 1"),
        ("last_words", np.int32([1, 0, 2, 1, 2]), "last_words[1] is 0"),
    ],
)
def test_check(read, field, value, message):
    with pytest.raises(InvalidArgumentError, match=re.escape(message)):
        check(read(ARPA)._replace(**{field: value}))
