"""Language models on the server: their scores, their saved form and their memory."""

import gc
import os
import random
import struct
import sys

import numpy as np
import pytest

import seqwire
from helpers.compare import refused
from helpers.ngrams import WORDS, sentence_score, write_arpa
from helpers.processes import Server
from helpers.wire import RawSession
from seqwire import text
from seqwire.text import _language_model
from seqwire.v1 import ctc_pb2, tensor_pb2, text_pb2


def sentences(count=40):
    rng = random.Random(0)
    return [rng.choices([*WORDS, "absent"], k=rng.randrange(9)) for _ in range(count)]


@pytest.mark.parametrize("order", range(1, 7))
@pytest.mark.parametrize("options", [{}, {"unk": False}, {"pruned": True}], ids=str)
def test_sentence_scores_follow_the_back_off_rule(gpu, tmp_path, order, options):
    model = write_arpa(tmp_path / "lm.arpa", order, order, count=150, **options)
    lm = text.LanguageModel(gpu, tmp_path / "lm.arpa")
    assert (lm.order, {*lm.words}) == (order, {each[0] for each in model})
    for index, words in enumerate(sentences()):
        ends = bool(index & 1), bool(index & 2)
        expected = sentence_score(model, words, *ends)
        assert lm.score(" ".join(words), *ends) == pytest.approx(expected, abs=1e-4)


def test_the_saved_form_gives_the_same_scores(gpu, tmp_path):
    write_arpa(tmp_path / "lm.arpa", 0, 4)
    first = text.LanguageModel(gpu, str(tmp_path / "lm.arpa"))
    (tmp_path / "lm.arpa").unlink()
    first.save(tmp_path / "saved")
    second = text.LanguageModel(gpu, tmp_path / "saved")
    assert repr(second) == repr(first)
    for words in sentences():
        assert second.score(" ".join(words)) == first.score(" ".join(words))


def test_it_counts_while_a_decoder_uses_it(gpu, tmp_path):
    write_arpa(tmp_path / "lm.arpa", 0, 2, [f"w{n}" for n in range(300)], count=50_000)
    lm = text.LanguageModel(gpu, tmp_path / "lm.arpa")
    decoder = text.Decoder(gpu, text.Alphabet("_|w1"), lm)
    lm.close()
    assert decoder.decode(30 * np.eye(4)[[2, 3]], hotwords=["w"]).text == "w1"
    assert gpu.info().session_bytes > 8 * 50_000
    with refused("LanguageModel", "NOT_FOUND"):
        lm.score("w1")
    decoder.close()
    gc.collect()
    assert gpu.info().session_bytes == 0


def test_one_past_the_quota_is_refused(backend, tmp_path):
    write_arpa(tmp_path / "lm.arpa", 0, 2, [f"w{n}" for n in range(1000)], count=500_000)
    options = "--listen", "127.0.0.1:0", "--backend", backend, "--session-memory", "6MiB"
    with Server(*options) as server, seqwire.connect(server.address) as gpu:
        with pytest.raises(seqwire.OutOfMemoryError):
            text.LanguageModel(gpu, tmp_path / "lm.arpa").score("w1")
        assert gpu.tensor([1.0]).item() == 1


def test_a_damaged_file_is_refused_with_its_line(gpu, tmp_path):
    (tmp_path / "lm.arpa").write_text("\\data\\\nngram 1=2\n\n\\1-grams:\n-1 a\nx b\n\n\\end\\\n")
    with pytest.raises(seqwire.InvalidArgumentError, match="line 6"):
        text.LanguageModel(gpu, tmp_path / "lm.arpa")
    with pytest.raises(FileNotFoundError):
        text.LanguageModel(gpu, tmp_path / "absent.arpa")


def test_a_long_load_shows_a_bar_on_a_terminal(gpu, tmp_path, monkeypatch):
    import fcntl
    import termios

    write_arpa(tmp_path / "lm.arpa", 0)
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    monkeypatch.setattr(_language_model, "BAR_DELAY_SECONDS", 0)
    with open(terminal, "w") as stderr, open(screen, "rb", 0) as shown:  # noqa: PTH123
        monkeypatch.setattr(sys, "stderr", stderr)
        text.LanguageModel(gpu, tmp_path / "lm.arpa")
        stderr.write("$\n")
        assert b"lm.arpa: 100%" in b"".join(iter(shown.readline, b"$\r\n"))


def literal(values, dtype="f4"):
    kind = tensor_pb2.DATA_TYPE_FLOAT32 if dtype == "f4" else tensor_pb2.DATA_TYPE_INT32
    array = np.array(values, dtype)
    return {"literal": {"dtype": kind, "shape": array.shape, "data": array.tobytes()}}


def raw_model(**changes):
    """Three words, and the bigram `<s> b`."""
    return {
        "result": 1,
        "words": {"values": ["<s>", "a", "b"]},
        "order": 2,
        "last_words": literal([0, 1, 2, 2], "i4"),
        "scores": literal([-99, -1, -1, -0.1]),
        "backoffs": literal([-1, 0, 0]),
        "children": literal([3, 4, 4, 4], "i4"),
    } | changes


def test_the_proto_files_are_enough(server):
    alphabet = {"tokens": ["_", "a", "b"], "pieces": [b"", b" a", b" b"]}
    scores = {"alphabet": alphabet, "input": ctc_pb2.CTC_INPUT_PROBS}
    x = {"name": "x", "tensor": literal([[1, 0, 0], [0, 0.6, 0.4], [1, 0, 0], [0, 1, 0]])}

    def segments(raw, operation, result, *arguments):
        raw.send({"call": {"operation": operation, "arguments": arguments, "results": [result]}})
        chunk = raw.ask({"read_segments": {"handle": result}}).segments_chunk
        assert chunk.last
        return text_pb2.Segments.FromString(chunk.data).segments

    with RawSession(server.address) as raw:
        raw.send(
            {"create_language_model": raw_model()},
            {"create_decoder": {"result": 2, "scores": scores, "lm": 1}},
            {"create_aligner": {"result": 3, "scores": scores}},
        )
        [decoded] = segments(raw, "text_decode", 4, {"name": "decoder", "object": 2}, x)
        lines = {"name": "lines", "texts": {"code_points": literal([*b"B, a!", -1], "i4")}}
        [aligned] = segments(raw, "text_align", 5, {"name": "aligner", "object": 3}, x, lines)
    assert [(w.text, w.start_seconds) for w in decoded.words] == [("b", 0.02), ("a", 0.06)]
    assert [(w.text, w.start_seconds) for w in aligned.words] == [("B,", 0.02), ("a!", 0.06)]


@pytest.mark.parametrize(
    "changes",
    [
        {"order": 7},
        {"order": 3},
        {"last_words": literal([0, 1, 2, 3], "i4")},
        {"children": literal([3, 9, 4, 4], "i4")},
        {"scores": literal([0, 0, np.nan, 0])},
        {"scores": literal([0, 0, 0, 0], "i4")},
        {"words": {"values": ["<s>", "a", "a"]}},
        {"words": {"code_points": literal([97, -1, 98, -1, 99], "i4")}},
        {"words": {"code_points": literal([97, -1, 0xD800, -1, 99, -1], "i4")}},
    ],
    ids=range(9),
)
def test_the_server_checks_a_model(server, changes):
    with RawSession(server.address) as raw:
        reply = raw.ask({"create_language_model": raw_model(**changes)}, {"sync": {}})
    assert reply.failure.operation == "create_language_model"
    assert reply.failure.argument
