"""What tokens spell, and the files that list them."""

import io
import json
import sys

import pytest
import sentencepiece

from seqwire.errors import InvalidArgumentError
from seqwire.text import Alphabet

MARK = "\u2581"
LETTERS = {"<pad>": 0, "<unk>": 1, "|": 2, "a": 3}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [
        {"id": 3, "content": "NOISE", "special": True}
        | dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    ],
    "model": {"type": "BPE", "vocab": {MARK: 0, "a": 1, f"{MARK}a": 2}, "merges": [f"{MARK} a"]},
}


def pieces(alphabet):
    """Each class's piece, with commas between them."""
    return b",".join(alphabet._settings.pieces).decode(errors="backslashreplace")


def load(folder, files, **options):
    for name, content in files.items():
        text = json.dumps(content) if isinstance(content, dict | list) else content
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Alphabet.load(folder / next(iter(files)), **options)


@pytest.mark.parametrize(
    ("tokens", "options", "expected"),
    [
        ("_|ab", {}, ", ,a,b"),
        (["", " ", "a", "<space>", "\u3000"], {}, ", ,a, , "),
        ("_ |", {"delimiter": None}, ", ,|"),
        ("_/|", {"delimiter": "/"}, ", ,|"),
        ("_你好", {}, ",你,好"),
        ("_Ġ#@<", {}, ",Ġ,#,@,<"),
        (["_", "<unk>", "[UNK]", "<|en|>", "<->", "uh"], {"special": ["uh"]}, ",,,,<->,"),
        (["_", MARK, f"{MARK}a", "b", "|", "<0xE4>", "<0x0A>"], {}, ", , a,b,|,\\xe4, "),
        (["_", "Ġa", "Ã©", "ä½", "Ċ", "你"], {}, ", a,é,\\xe4\\xbd, ,你"),
        (["_", "a", "##b", "#", "###"], {}, ", a,b, #,#"),
        (["_", "a@@", "b"], {}, ",a,b "),
        (["_", "a", "b</w>", "</w>"], {}, ",a,b , "),
        (["_", "##b"], {"marks": "none"}, ",##b"),
        ("ab_", {"blank": -1}, "a,b,"),
        ("a_b", {"blank": "_"}, "a,,b"),
        ("ab", {"blank": 2}, "a,b,"),
    ],
)
def test_pieces(tokens, options, expected):
    assert pieces(Alphabet(tokens, **options)) == expected


@pytest.mark.parametrize("tokens", [["a", "|", "[PAD]"], ["<unk>", "a", "<blk>"], [" ", "a", ""]])
def test_a_blank_that_is_not_first_is_pointed_out(tokens, recwarn):
    Alphabet(tokens, blank=tokens[0])
    Alphabet(tokens, blank=-1)
    Alphabet(["<s>", "<pad>", "a"])  # In fairseq, <s> is the blank.
    assert not recwarn
    Alphabet(tokens)
    [warning] = recwarn
    assert f"Give blank={tokens[2]!r}" in str(warning.message)
    assert warning.filename == __file__


def test_attributes():
    alphabet = Alphabet(["a", "b"], blank=2)
    assert (alphabet.tokens, alphabet.blank, len(alphabet)) == (("a", "b", "<blank>"), 2, 3)
    assert repr(alphabet) == "Alphabet(3 classes, blank=2)"


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        ([], {}, "tokens is empty"),
        (LETTERS, {}, "tokens is a dict"),
        ("model/vocab.json", {}, "Alphabet.load"),
        (["a", 1], {}, r"tokens\[1\] is 1"),
        (["a", "\ud800"], {}, "surrogate"),
        ("ab", {"blank": 3}, "blank is 3"),
        ("ab", {"blank": "_"}, "blank is '_'"),
        ("ab", {"delimiter": "/"}, "delimiter is '/'"),
        ("ab", {"marks": "bpe"}, "marks is 'bpe'"),
    ],
)
def test_bad_arguments(tokens, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        Alphabet(tokens, **options)


FINE_TUNED = {
    "vocab.json": {"a": 1, "/": 0, "[UNK]": 2, "PAD": 3},
    "added_tokens.json": {"<s>": 4, "</s>": 5},
    "tokenizer_config.json": {"pad_token": {"content": "PAD"}, "word_delimiter_token": "/"},
}
LANGUAGES = {
    "vocab.json": {"eng": LETTERS, "deu": {"ä": 0, "<pad>": 1}},
    "tokenizer_config.json": {"target_lang": "eng"},
    "config.json": {"vocab_size": 4, "pad_token_id": 0},
}
FILES = {
    "vocab.json": ({"vocab.json": LETTERS}, {}, 0, ",, ,a"),
    "added tokens": (FINE_TUNED, {}, 3, " ,a,,,,"),
    "fewer classes": (FINE_TUNED | {"config.json": {"vocab_size": 4}}, {}, 3, " ,a,,"),
    "more classes": ({"vocab.json": LETTERS}, {"classes": 5}, 0, ",, ,a,"),
    "default language": (LANGUAGES, {}, 0, ",, ,a"),
    "other language": (LANGUAGES, {"language": "deu"}, 1, "ä,"),
    "tokenizer.json": (
        {"tokenizer.json": TOKENIZER, "config.json": {"vocab_size": 5, "pad_token_id": 4}},
        *({}, 4, " ,a, a,,"),
    ),
    "k2": ({"tokens.txt": f"<blk> 0\n{MARK}a 2\n# 1\n#0 3\n#1 4\n"}, {}, 0, ",#, a"),
    "sherpa": ({"tokens.txt": "\ufeff  0\r\n1\t1\r\n| 2\r\n<blk> 3\r\n\r\n"}, {}, 3, " ,1,|,"),
    "ESPnet": ({"tokens.txt": "<blank>\n<space>\na\n<sos/eos>\n"}, {}, 0, ", ,a,"),
    "NeMo": ({"1f_vocab.txt": f"the\n##s\n{MARK}\n"}, {}, 4, ", the,s, ,"),
    "stray spaces": ({"vocab.txt": "the \r##s\t\r  \r"}, {}, 3, ", the,s,"),
    "NeMo WordPiece": ({"vocab.txt": "[UNK]\nthe\n##s\n"}, {}, 3, ", the,s,"),
    "PaddleOCR": ({"en_dict.txt": f"1\n|\n{MARK}\n\u2028\n你"}, {}, 0, f",1,|,{MARK}, ,你, "),
    "PaddleOCR, no space": ({"keys.txt": "a\r\nb\r\n"}, {"classes": 3}, 0, ",a,b"),
    "a given blank": ({"dict.txt": "a\n|\n_\n"}, {"blank": "_"}, 2, "a, ,"),
}


@pytest.mark.parametrize(("files", "options", "blank", "expected"), FILES.values(), ids=FILES)
def test_files_and_their_folders(tmp_path, files, options, blank, expected):
    for alphabet in load(tmp_path, files, **options), Alphabet.load(tmp_path, **options):
        assert (alphabet.blank, pieces(alphabet)) == (blank, expected)


@pytest.mark.parametrize("score", ["-0", "-3.25", "-1e-05"])
def test_sentencepieces_list_has_scores_beside_its_tokens(tmp_path, score):
    alphabet = load(tmp_path, {"tokenizer.vocab": f"<unk>\t0\r\n{MARK}a\t{score}\r\nb\t-7\r\n"})
    assert (alphabet.blank, pieces(alphabet)) == (3, ", a,b,")


@pytest.mark.parametrize(("symbols", "blank"), [([], 280), (["<blk>"], 3)])
def test_sentencepiece_spells_what_it_encodes(tmp_path, symbols, blank):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the cat sat on the mat", "a cat and a hat"]),
        model_writer=model,
        model_type="bpe",
        vocab_size=280,
        byte_fallback=True,
        user_defined_symbols=symbols,
        minloglevel=2,
    )
    alphabet = load(tmp_path, {"tokenizer.model": model.getvalue()})
    ids = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode("the 猫 sat")
    assert b"".join(alphabet._settings.pieces[index] for index in ids).decode() == " the 猫 sat"
    assert alphabet.blank == blank


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"vocab.json": '{"a": 0,\n'}, {}, "damaged.*line 2"),
        ({"vocab.json": ["a"]}, {}, "a JSON list"),
        ({"vocab.json": {}}, {}, "empty"),
        ({"vocab.json": {"a": "0"}}, {}, "the id of 'a' is '0'"),
        ({"vocab.json": {"a": 0, "b": 0}}, {}, "both 'a' and 'b'"),
        ({"vocab.json": {"a": 0, "b": 2}}, {}, "id 1 is missing"),
        ({"vocab.json": {"a": 0, "b": 1}}, {}, "blank.*not named"),
        ({"vocab.json": LETTERS, "config.json": {"vocab_size": 3}}, {}, "vocab_size in .* is 3"),
        ({"vocab.json": LETTERS}, {"language": "eng"}, "lists no languages"),
        ({"vocab.json": LANGUAGES["vocab.json"]}, {}, "'eng' or 'deu'"),
        ({"tokenizer.json": {"version": "1.0", "model": {"type": "BPE"}}}, {}, "damaged"),
        ({"tokenizer.model": b"\x01\x02"}, {}, "a SentencePiece model"),
        ({"tokenizer.model": b""}, {}, "a SentencePiece model"),
        ({"tokens.txt": "<blk> 0\na\nb 2\n"}, {}, "line 2 is 'a'"),
        ({"tokens.txt": b"<blk> 0\n\xe9 1\n"}, {}, "line 2 is not UTF-8"),
        ({"tokens.txt": "\n"}, {}, "empty"),
        ({"tokens.txt": "-\n|\ne\nt\n"}, {}, "blank.*not named"),
        ({"tokens.txt": "|\ne\nt\n"}, {"classes": 4}, "blank.*not named"),
        ({"dict.txt": "a\nb\n"}, {"classes": 9}, "classes is 9; expected 4"),
        ({"model.nemo": ""}, {}, "tar xf"),
    ],
)
def test_bad_files(tmp_path, files, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        load(tmp_path, files, **options)


def test_a_folder_needs_exactly_one(tmp_path):
    with pytest.raises(InvalidArgumentError, match="no alphabet"):
        Alphabet.load(tmp_path)
    load(tmp_path, {"en_dict.txt": "a", "ka_dict.txt": "b"})
    with pytest.raises(InvalidArgumentError, match=r"en_dict\.txt and ka_dict\.txt"):
        Alphabet.load(tmp_path)


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[text\]'"):
        load(tmp_path, {"tokenizer.json": TOKENIZER})
