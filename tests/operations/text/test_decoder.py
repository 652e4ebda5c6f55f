"""The search for words: against brute force, and each of its options."""

import collections
import itertools
import math
import tracemalloc

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from helpers.compare import refused
from helpers.ngrams import arpa_text, random_model, sentence_score
from seqwire import text
from seqwire._shared.settings.text import DecoderSettings, ScoreSettings, SearchSettings
from seqwire_server.backends.cpu.backend import CpuBackend
from seqwire_server.backends.text.decoder import TextDecoder

LETTERS = ["<pad>", "|", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ'"]
BRUTE_FORCE = {"beam": 256, "lm_weight": 0.8, "word_bonus": 0.5}


def spoken(tokens, *steps):
    """Scores with a blank after each step: a token, or a dict of tokens' probabilities."""
    frames = np.full((2 * len(steps), len(tokens)), 1e-9)
    frames[1::2, 0] = 1
    for frame, step in zip(frames[::2], steps, strict=True):
        for token, probability in (step if isinstance(step, dict) else {step: 1}).items():
            frame[tokens.index(token)] = probability
    return np.log(frames)


@pytest.fixture
def load(gpu, tmp_path):
    def load(model):
        (tmp_path / "lm.arpa").write_text(arpa_text(model), "utf-8")
        return text.LanguageModel(gpu, tmp_path / "lm.arpa")

    return load


def unigrams(**scores):
    marks = {("<s>",): (-99, 0), ("</s>",): (-1, 0)}
    return marks | {(word,): (score, 0) for word, score in scores.items()}


def label_sequences(x):
    """The log-probability of each, summed over all of its paths."""
    x, sums = log_softmax(x, 1), collections.defaultdict(list)
    for path in itertools.product(range(x.shape[1]), repeat=len(x)):
        labels = tuple(c for c, _ in itertools.groupby(path) if c)
        sums[labels].append(x[range(len(x)), path].sum())
    return {labels: logsumexp(each) for labels, each in sums.items()}


def check_best(decoder, x, pieces, extra):
    """`extra` is what the model and the bonuses add for some labels, whose words it is given."""
    sums = collections.defaultdict(list)
    for labels, score in label_sequences(x).items():
        words = "".join(pieces[c] for c in labels).split()
        sums[" ".join(words)].append(score + extra(words, labels))
    expected = sorted(((logsumexp(each), words) for words, each in sums.items()), reverse=True)
    expected = [each for each in expected[:3] if each[0] > expected[0][0] - 3]
    best = decoder.decode(x, nbest=3)
    found = [(each.score, each.text) for each in (best, *best.alternatives)]
    assert found[: len(expected)] == [(pytest.approx(s, abs=1e-3), t) for s, t in expected]


def with_words(model):
    def extra(words, _):
        unknown = sum(len(word) for word in words if (word,) not in model)
        known = {("<unk>",): (-7, 0)} | model
        return 0.8 * math.log(10) * (sentence_score(known, words) - unknown / 2) + 0.5 * len(words)

    return extra


@pytest.mark.parametrize("seed", range(6))
def test_without_a_model_it_equals_brute_force(gpu, seed):
    x = 1.5 * np.random.default_rng(seed).standard_normal((6, 4))
    decoder = text.Decoder(gpu, text.Alphabet("_|aA"), **BRUTE_FORCE)
    check_best(decoder, x, "_ aA", lambda words, _: 0.5 * len(words))


@pytest.mark.parametrize("order", range(1, 7))
@pytest.mark.parametrize("unk", [True, False])
@pytest.mark.parametrize(
    "tokens", [["_", "|", "a", "b"], ["_", "▁a", "▁b", "b", "ab"]], ids=["letters", "subwords"]
)
def test_with_a_model_over_words_it_equals_brute_force(gpu, load, order, unk, tokens):
    model = random_model(order, order, ["a", "b", "ab", "ba", "bab", "aa"], unk=unk, count=40)
    decoder = text.Decoder(gpu, text.Alphabet(tokens), load(model), **BRUTE_FORCE)
    assert decoder.lm_unit == "words"
    x = 1.5 * np.random.default_rng(order).standard_normal((10 - len(tokens), len(tokens)))
    pieces = [token.replace("|", " ").replace("▁", " ") for token in tokens]
    check_best(decoder, x, pieces, with_words(model))


@pytest.mark.parametrize("order", [1, 2, 4])
def test_with_a_model_over_tokens_it_equals_brute_force(gpu, load, order):
    tokens = ["_", "▁a", "▁ab", "b", "a"]
    model = random_model(order, order, tokens[1:], count=40)
    decoder = text.Decoder(gpu, text.Alphabet(tokens), load(model), **BRUTE_FORCE)
    assert decoder.lm_unit == "tokens"

    def extra(words, labels):
        score = sentence_score(model, [tokens[c] for c in labels])
        return 0.8 * math.log(10) * score + 0.5 * len(words)

    x = 1.5 * np.random.default_rng(order).standard_normal((5, 5))
    check_best(decoder, x, [token.replace("▁", " ") for token in tokens], extra)


@pytest.mark.parametrize("seed", range(4))
def test_with_a_lexicon_it_equals_brute_force(gpu, load, seed):
    model, lexicon = random_model(seed, 2), {"ab", "b", "ba"}
    decoder = text.Decoder(gpu, text.Alphabet("_|ab"), load(model), lexicon, **BRUTE_FORCE)

    def extra(words, labels):
        return with_words(model)(words, labels) if lexicon.issuperset(words) else -1e9

    check_best(decoder, 1.5 * np.random.default_rng(seed).standard_normal((6, 4)), "_ ab", extra)


def test_words_have_times_and_confidences(gpu):
    x = spoken(LETTERS, "|", "H", {"I": 0.64, "E": 0.36}, "|", "|", "Y", "O", "U", "|")
    x[5] = x[4]  # The I is held.
    found = text.Decoder(gpu, text.Alphabet(LETTERS), frame_seconds=0.1).decode(x)
    assert (found.text, found.start, found.end, found.found) == ("HI YOU", 0.2, 1.5, True)
    hi, you = found.words
    assert [(w.text, w.start, w.end) for w in found.words] == [("HI", 0.2, 0.6), ("YOU", 1, 1.5)]
    assert (hi.confidence, you.confidence) == (pytest.approx(0.64, 1e-4), pytest.approx(1, 1e-4))
    assert found.confidence == pytest.approx(0.82, 1e-4)
    assert found.alternatives == []


def test_silence_is_an_empty_text(gpu):
    found = text.Decoder(gpu, text.Alphabet(LETTERS)).decode(spoken(LETTERS, "<pad>", "|"))
    assert (found.text, found.words, found.start, found.end) == ("", [], 0, 0)


def test_case_accents_and_punctuation_need_not_agree(gpu, load):
    tokens = [*LETTERS, ","]
    lm = load(unigrams(**{"Café": -1, "cafa": -5, "cafe.": -6}))
    x = spoken(tokens, *"CAF", {"A": 0.7, "E": 0.3}, ",")
    assert text.Decoder(gpu, text.Alphabet(tokens)).decode(x).text == "CAFA,"
    found = text.Decoder(gpu, text.Alphabet(tokens), lm).decode(x)
    assert (found.text, found.score) == ("CAFE,", pytest.approx(math.log(0.3 * 0.01**0.6), 1e-4))


@pytest.mark.parametrize("space", ["|", "<space>", None])
def test_a_model_over_characters(gpu, load, space):
    model = unigrams(a=-1, b=-1, c=-1, **({space: -1} if space else {}))
    model |= {("a", "c"): (-0.01, 0), ("a", "b"): (-3, 0)}
    unit = {} if space else {"lm_unit": "tokens"}
    decoder = text.Decoder(gpu, text.Alphabet(LETTERS), load(model), **unit)
    assert decoder.lm_unit == "tokens"
    assert decoder.decode(spoken(LETTERS, *"B|A", {"B": 0.7, "C": 0.3})).text == "B AC"


def test_bytes_join_into_characters(gpu):
    tokens = ["<blk>", "▁x", "<0xC3>", "<0xA9>", "▁"]
    x = spoken(tokens, "▁x", "<0xC3>", "<0xA9>", "▁", "<0xC3>")
    assert text.Decoder(gpu, text.Alphabet(tokens)).decode(x).text == "xé \ufffd"


class TestScriptsWithoutSpaces:
    tokens = list("_北京背景大学。OK")  # noqa: RUF012
    doubtful = {"背": 0.6, "北": 0.4}, {"景": 0.6, "京": 0.4}, *"大学。"

    def decode(self, gpu, *steps, hotwords=None, **options):
        decoder = text.Decoder(gpu, text.Alphabet(self.tokens), **options)
        found = decoder.decode(spoken(self.tokens, *steps), hotwords=hotwords)
        return found.text, [word.text for word in found.words]

    def test_each_character_is_a_word(self, gpu):
        found = self.decode(gpu, *"北京OK大学。")
        assert found == ("北京OK大学。", ["北", "京", "OK", "大", "学。"])

    def test_a_model_over_words_finds_their_edges(self, gpu, load):
        lm = load(unigrams(北京=-1, 大学=-1, 背景=-4, 大=-2, 学=-2))
        assert self.decode(gpu, *self.doubtful, lm=lm) == ("北京大学。", ["北京", "大学。"])

    def test_a_model_over_characters(self, gpu, load):
        model = unigrams(**dict.fromkeys("北京背景大学", -2)) | {("北", "京"): (-0.1, 0)}
        assert self.decode(gpu, *self.doubtful, lm=load(model))[0] == "北京大学。"

    def test_a_hot_word_matches_anywhere(self, gpu):
        assert self.decode(gpu, "大", *self.doubtful)[0] == "大背景大学。"
        assert self.decode(gpu, "大", *self.doubtful, hotwords=["北京"])[0] == "大北京大学。"

    @pytest.mark.parametrize("word", ["グーグル", "パン", "น้ำ"])
    def test_a_hot_word_whose_characters_decompose(self, gpu, word):
        tokens = ["_", *dict.fromkeys(word)]
        decoder = text.Decoder(gpu, text.Alphabet(tokens))
        found = decoder.decode(spoken(tokens, *word), hotwords=[word])
        assert (found.text, found.score) == (word, pytest.approx(5, abs=1e-4))

    def test_a_path_counts_once(self, gpu):
        decoder = text.Decoder(gpu, text.Alphabet(self.tokens), lexicon=["大", "大学"])
        assert decoder.decode(spoken(self.tokens, "大")).score == pytest.approx(0, abs=1e-4)


class TestHotWords:
    x = spoken(LETTERS, *"POUND|", {"K": 0.2, "B": 0.8}, *"EY")

    @pytest.mark.parametrize(
        ("hotwords", "expected", "bonus"),
        [
            ([], "POUND BEY", 0),
            (["", " ", "..."], "POUND BEY", 0),
            (["Pound  Key!"], "POUND KEY", 8),
            (["pound-key"], "POUND KEY", 8),
            (["key"], "POUND KEY", 3),
            (["pound sign", "key"], "POUND KEY", 3),
            (["pound", "pound key", "key"], "POUND KEY", 5 + 8),
            (["keys", "ke", "ey", "ound key", "pound key now"], "POUND BEY", 0),
        ],
    )
    def test_only_whole_words_and_phrases_earn(self, gpu, hotwords, expected, bonus):
        decoder = text.Decoder(gpu, text.Alphabet(LETTERS), hotword_weight=8)
        found = decoder.decode(self.x, hotwords=hotwords)
        probability = 0.2 if "KEY" in expected else 0.8
        assert found.text == expected
        assert found.score == pytest.approx(math.log(probability) + bonus, abs=1e-4)

    @pytest.mark.parametrize(
        ("hotword", "letter"), [("KIR", "\u0131"), ("KİR", "i"), ("KI\u0307R", "i"), ("kir", "i")]
    )
    def test_turkish_capitals(self, gpu, hotword, letter):
        tokens = ["<pad>", "|", *"akri\u0131"]
        x = spoken(tokens, "k", {"a": 0.4, "\u0131": 0.35, "i": 0.25}, "r")
        found = text.Decoder(gpu, text.Alphabet(tokens)).decode(x, hotwords=[hotword])
        assert found.text == f"k{letter}r"

    def test_they_apply_to_one_call(self, gpu):
        decoder = text.Decoder(gpu, text.Alphabet(LETTERS))
        found = [decoder.decode(self.x, hotwords=h).text for h in (["key"], None, iter(["key"]))]
        assert found == ["POUND KEY", "POUND BEY", "POUND KEY"]

    @pytest.mark.parametrize("lexicon", [None, ["acid", "rest"]])
    def test_the_model_and_the_lexicon_need_not_know_them(self, gpu, load, lexicon):
        x = spoken(LETTERS, *"AC", {"I": 0.5, "Y": 0.5}, *"D", {"|": 0.5, "<pad>": 0.5}, *"REST")
        lm = load(unigrams(acid=-3, rest=-3))
        decoder = text.Decoder(gpu, text.Alphabet(LETTERS), lm, lexicon)
        assert decoder.decode(x).text == "ACID REST"
        assert decoder.decode(x, hotwords=["Acydrest"]).text == "ACYDREST"

    def test_a_list_too_long_for_a_message(self, gpu, rng):
        others = ["".join(word) for word in rng.choice(list("qxz"), (20_000, 12))]
        decoder = text.Decoder(gpu, text.Alphabet(LETTERS), hotword_weight=5)
        assert decoder.decode(self.x, hotwords=[*others, "pound kéy"]).text == "POUND KEY"

    @pytest.mark.parametrize("written", ["\ufeffkey\r\n", "ke\u00ady", "k\u200cey\u200e"])
    def test_invisible_characters_do_not_count(self, gpu, written):
        decoder, x = text.Decoder(gpu, text.Alphabet(LETTERS)), spoken(LETTERS, *"KEY")
        assert decoder.decode(x, hotwords=[written]) == decoder.decode(x, hotwords=["key"])

    def test_one_that_cannot_be_spelled_is_reported(self, gpu):
        with pytest.warns(UserWarning, match="1 of the hot words, such as 'R2D2'") as caught:
            text.Decoder(gpu, text.Alphabet(LETTERS)).decode(self.x, hotwords=["key", "R2D2"])
        assert caught[0].filename == __file__

    @pytest.mark.parametrize(
        ("hotwords", "argument"),
        [
            ("key", "hotwords"),
            ({"key": 10}, "hotwords"),
            (["key", 7], "hotwords[1]"),
            (["\ud800"], "hotwords[0]"),
            (["a" * 201], "hotwords[0]"),
            (["a" * 100] * 5000, "hotwords"),
        ],
        ids=["one string", "weights", "a number", "half a character", "too long", "too many"],
    )
    def test_refusals(self, gpu, hotwords, argument):
        with refused(argument):
            text.Decoder(gpu, text.Alphabet(LETTERS)).decode(self.x, hotwords=hotwords)


def test_a_lexicon_from_a_file(gpu, tmp_path):
    (path := tmp_path / "lexicon.txt").write_bytes("\ufeffcat\tK AE T\r\n\r\nDog D AO G".encode())
    x = spoken(LETTERS, {"B": 0.9, "C": 0.1}, *"AT|DO", {"T": 0.9, "G": 0.1})
    assert text.Decoder(gpu, text.Alphabet(LETTERS), lexicon=path).decode(x).text == "CAT DOG"


def test_a_lexicon_never_gives_part_of_a_word(gpu):
    decoder = text.Decoder(gpu, text.Alphabet(LETTERS), lexicon=["a", "catastrophe"])
    assert decoder.decode(spoken(LETTERS, *"A|CAT")).text == "A"
    with np.errstate(divide="ignore"):
        assert decoder.decode(np.log(np.eye(len(LETTERS))[[5, 6, 7]])).text in ("", "A")


def test_a_lexicon_recovers_from_a_word_that_it_lacks(gpu):
    x = np.maximum(spoken(LETTERS, *"AB|GO|GO"), -12)
    decoder = text.Decoder(gpu, text.Alphabet(LETTERS), lexicon=["abstemiously", "a", "go-go"])
    found = decoder.decode(x)
    assert (found.text, found.score) == ("A GO GO", pytest.approx(-11, abs=1.5))


def test_alternatives_leave_the_best_as_it_is(gpu, load):
    steps = [*([{"A": 0.51, "B": 0.49}, "|"] * 3), *"C|" * 6, {"G": 0.9, "P": 0.1}, *"O|X"]
    model = unigrams(a=-1, b=-1, c=-1, go=-1, po=-1, x=-5) | {("po", "x"): (-0.1, 0)}
    decoder = text.Decoder(gpu, text.Alphabet(LETTERS), load(model), beam=8)
    assert decoder.decode(spoken(LETTERS, *steps), nbest=8).text.endswith("PO X")


def test_memory_does_not_grow_with_the_prefixes_that_were_tried(rng):
    settings = DecoderSettings(ScoreSettings(text.Alphabet(LETTERS)._settings), SearchSettings())
    decoder = TextDecoder(CpuBackend(), settings, None, None)
    x = log_softmax(3 * rng.standard_normal((300, len(LETTERS)), np.float32), 1)
    tracemalloc.start()
    decoder.decode(x, np.array([len(x)]), decoder.hotwords([]), 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20


def test_old_doubts_do_not_fill_the_beam(gpu, load):
    """Were they kept, the two to the twenty ways to spell the start would push out the P."""
    steps = [*([{"A": 0.51, "B": 0.49}, "|"] * 20), *"C|" * 6, {"G": 0.9, "P": 0.1}, *"O|X"]
    model = unigrams(a=-1, b=-1, c=-1, go=-1, po=-1, x=-5) | {("po", "x"): (-0.1, 0)}
    found = text.Decoder(gpu, text.Alphabet(LETTERS), load(model)).decode(spoken(LETTERS, *steps))
    assert found.text == "A " * 20 + "C " * 6 + "PO X"


@pytest.mark.parametrize(
    ("options", "argument"),
    [
        ({"beam": 0}, "beam"),
        ({"beam": 257}, "beam"),
        ({"lm_weight": -1}, "lm_weight"),
        ({"word_bonus": math.nan}, "word_bonus"),
        ({"hotword_weight": "5"}, "hotword_weight"),
        ({"frame_seconds": 0}, "frame_seconds"),
        ({"input": "scores"}, "input"),
        ({"lm_unit": "letters"}, "lm_unit"),
        ({"lm": "en.arpa"}, "lm"),
        ({"lexicon": []}, "lexicon"),
        ({"lexicon": ["123"]}, "lexicon"),
        ({"lexicon": ["a" * 201]}, "lexicon[0]"),
    ],
)
def test_bad_settings_are_refused(gpu, options, argument):
    with refused(argument):
        text.Decoder(gpu, text.Alphabet(LETTERS), **options).decode(spoken(LETTERS, "A"))
