"""Live streams with a decoder."""

import asyncio
import itertools

import numpy as np
import pytest
import torch

import seqwire
from helpers.compare import refused
from helpers.ngrams import write_arpa
from helpers.processes import Server, eventually
from helpers.proxy import Proxy
from helpers.served import Model, cut, utterance
from seqwire import aio, text
from seqwire_server.backends.text.live import OPEN_FRAMES

ALPHABETS = {
    "letters": text.Alphabet("_|abcd"),
    "subwords": text.Alphabet(["_", "▁a", "▁b", "c▁a", "ab", "b"], marks="▁"),
    "no spaces": text.Alphabet("_北京大学a"),
}


@pytest.fixture(scope="module")
def model():
    return Model("exact")


@pytest.fixture(scope="module")
def serving(server, backend, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "exact"
    with seqwire.connect(server.address) as gpu:
        model.save(gpu, path)
    with Server("--listen", "127.0.0.1:0", "--backend", backend, "--model", f"m={path}") as running:
        yield running


@pytest.fixture
def gpu(serving):
    with seqwire.connect(serving.address) as session:
        yield session


@pytest.fixture
def lm(gpu, tmp_path):
    write_arpa(tmp_path / "lm.arpa", 0, 3, ["a", "b", "ab", "cab", "北京", "大学", "大"])
    return text.LanguageModel(gpu, tmp_path / "lm.arpa")


def logits(model, frames):
    with torch.no_grad():
        return model.head(model.rnn(torch.tensor(frames).double())[0]).numpy()


def summary(segment):
    words = [(w.text, w.start, w.end, pytest.approx(w.confidence, abs=1e-4)) for w in segment.words]
    return segment.text, segment.start, segment.end, pytest.approx(segment.score, abs=1e-3), words


def transcribe(gpu, chunks, **options):
    with gpu.recognize("m", **options) as stream:
        for chunk in chunks:
            stream.send(chunk)
        return stream.finish()


@pytest.mark.parametrize("alphabet", ALPHABETS)
@pytest.mark.parametrize(("longest", "nbest"), [(1, 1), (9, 3), (200, 1)])
@pytest.mark.parametrize("lexicon", [None, ["a", "b", "cab", "北京", "大"]], ids=["open", "closed"])
def test_any_chunking_gives_what_decode_gives(
    gpu, model, lm, rng, alphabet, longest, nbest, lexicon
):
    decoder = text.Decoder(gpu, ALPHABETS[alphabet], lm, lexicon, lm_weight=0.2)
    frames, options = utterance(rng, 200), {"hotwords": ["a aa"], "nbest": nbest}
    final = transcribe(gpu, cut(rng, frames, longest), decoder=decoder, **options)
    expected = decoder.decode(logits(model, frames), **options)
    assert len(expected.words) > 2
    assert summary(final.segment) == summary(expected)
    assert [*map(summary, final.segment.alternatives)] == [*map(summary, expected.alternatives)]
    model.check(final, frames)


def test_partial_results_stay_as_they_were(gpu, rng):
    decoder, seen = text.Decoder(gpu, ALPHABETS["letters"]), []
    with gpu.recognize("m", decoder=decoder) as stream:
        assert stream.partial.segment.text == ""
        for count in range(50, 301, 50):
            stream.send(utterance(rng, 50))
            assert eventually(lambda: stream.partial.frames_seen == count)  # noqa: B023
            seen.append(stream.partial)
        final = stream.finish().segment
    assert 0 < len(seen[0].segment.words) < len(seen[-1].segment.words)
    for each in seen:
        assert each.segment.end <= 0.02 * each.frames_seen
        assert each.segment.text == " ".join(word.text for word in each.segment.words)
    assert seen[-1].segment.words[:3] == final.words[:3]


@pytest.mark.parametrize("tokens", ["_|abcd", "_abcde", ["_", "|", "<a>", "<b>", "<c>", "<d>"]])
def test_a_long_stream_is_settled_as_it_goes(gpu, model, rng, tokens):
    """With ordinary words, with one endless word, and with none."""
    decoder = text.Decoder(gpu, text.Alphabet(tokens), beam=4)
    frames = utterance(rng, 5 * OPEN_FRAMES)
    with gpu.recognize("m", decoder=decoder, nbest=2) as stream:
        stream.send(frames)
        found = stream.finish().segment
        tentative = stream._stream._tentative
    assert found.text == decoder.decode(logits(model, frames), nbest=2).text
    assert all(word.start_seconds >= 0.02 * 3 * OPEN_FRAMES for word in tentative.words)


def test_streams_with_other_options_share_a_batch(gpu, serving, model, rng):
    utterances = [utterance(rng, 90) for _ in range(9)]
    options = list(itertools.product([None, ["ab"], ["ba", "c d"]], [1, 2, 2]))

    async def one(session, decoder, frames, hotwords, nbest):
        chosen = {"decoder": decoder, "hotwords": hotwords, "nbest": nbest} if nbest > 1 else {}
        async with session.recognize("m", **chosen) as stream:
            for chunk in np.split(frames, 9):
                await stream.send(chunk)
            return (await stream.finish()).segment

    async def run():
        async with aio.connect(serving.address) as session:
            decoder = text.Decoder(session, ALPHABETS["letters"])
            pairs = zip(utterances, options, strict=True)
            return await asyncio.gather(*(one(session, decoder, x, *each) for x, each in pairs))

    decoder = text.Decoder(gpu, ALPHABETS["letters"])
    for found, x, (hotwords, nbest) in zip(asyncio.run(run()), utterances, options, strict=True):
        expected = decoder.decode(logits(model, x), hotwords=hotwords, nbest=nbest)
        assert found is None if nbest == 1 else summary(found) == summary(expected)


def test_words_survive_a_cut_and_a_closed_decoder(serving, model, rng):
    frames = utterance(rng, 300)
    with Proxy(serving.address) as proxy, seqwire.connect(proxy.address) as gpu:
        decoder = text.Decoder(gpu, ALPHABETS["letters"])
        expected = decoder.decode(logits(model, frames))
        with gpu.recognize("m", decoder=decoder) as stream:
            decoder.close()
            for index, chunk in enumerate(np.split(frames, 30)):
                stream.send(chunk)
                if index % 10 == 5:
                    proxy.cut()
            assert summary(stream.finish().segment) == summary(expected)
        assert eventually(lambda: gpu.info().session_bytes == 0)


def test_an_empty_stream(gpu):
    found = transcribe(gpu, [], decoder=text.Decoder(gpu, ALPHABETS["letters"])).segment
    assert (found.text, found.words) == ("", [])


def test_refusals(gpu, serving):
    with refused("decoder"):
        gpu.recognize("m", hotwords=["a"])
    with refused("nbest"):
        gpu.recognize("m", decoder=text.Decoder(gpu, ALPHABETS["letters"], beam=2), nbest=3)
    with seqwire.connect(serving.address) as other, refused("decoder", "NOT_FOUND"):
        gpu.recognize("m", decoder=text.Decoder(other, ALPHABETS["letters"]))
    for alphabet in text.Alphabet("_|ab"), text.Alphabet("|abcd_", blank=-1):
        with pytest.raises(seqwire.InvalidArgumentError, match="the model's 6, and 0"):
            gpu.recognize("m", decoder=text.Decoder(gpu, alphabet))
