"""Tiny speech models with random weights, and what transformers makes of audio with them."""

import itertools
import json
import string
import wave

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from seqwire_cli.exporter import export

RATE = 16000
LETTERS = ["<pad>", "<unk>", "|", *"ABCDEFGH"]
SUBWORDS = ["<unk>", *(mark + c for mark in ("\u2581", "") for c in string.ascii_lowercase[:5])]


# Older versions of transformers have only a stand-in for its extractor, unless librosa is there.
HAS_PARAKEET = not getattr(transformers.ParakeetFeatureExtractor, "is_dummy", False)
with_parakeet = pytest.mark.skipif(not HAS_PARAKEET, reason="this transformers needs librosa")


def wav2vec2(folder, kind="wav2vec2", **changes):
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(LETTERS)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    sizes = {
        "vocab_size": len(LETTERS), "hidden_size": 16, "intermediate_size": 16,
        "num_hidden_layers": 1, "num_attention_heads": 2, "conv_dim": (8, 8, 8),
        "conv_kernel": (20, 8, 5), "conv_stride": (16, 5, 4), "initializer_range": 0.3,
        "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2,
    }  # fmt: skip
    config = transformers.AutoConfig.for_model(kind, **sizes | changes)
    return config, transformers.Wav2Vec2FeatureExtractor(), tokenizer


def local(folder):
    """A frame depends on a fraction of a second around it, so windows can change nothing."""
    config, _, tokenizer = wav2vec2(folder, num_hidden_layers=0, feat_extract_norm="layer")
    return config, transformers.Wav2Vec2FeatureExtractor(do_normalize=False), tokenizer


def parakeet(_):
    ids = {token: n for n, token in enumerate(SUBWORDS)}
    subwords = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [], unk_token="<unk>"))
    subwords.decoder = tokenizers.decoders.Metaspace()
    tokenizer = transformers.ParakeetTokenizer(
        tokenizer_object=subwords, unk_token="<unk>", pad_token="<pad>"
    )
    encoder = {
        "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1,
        "num_attention_heads": 2, "subsampling_conv_channels": 4, "initializer_range": 0.3,
    }  # fmt: skip
    config = transformers.ParakeetCTCConfig(
        vocab_size=len(ids) + 1, pad_token_id=len(ids), encoder_config=encoder
    )
    return config, transformers.ParakeetFeatureExtractor(), tokenizer


class Tiny:
    """Saved as transformers does it in `source`, and exported to `folder`."""

    def __init__(self, parent, make, **changes):
        self.source, self.folder = parent / "source", parent / "model"
        self.source.mkdir(parents=True)
        config, self.extractor, self.tokenizer = make(self.source, **changes)
        torch.manual_seed(0)
        self.model = transformers.AutoModelForCTC.from_config(config).eval()
        head = [*self.model.children()][-1]
        head.weight.data *= 8  # Sure of itself, as a trained one is,
        head.bias.data[[config.pad_token_id, 2]] += 10  # and with blanks and short words.
        for part in (self.model, self.extractor, self.tokenizer):
            part.save_pretrained(self.source)
        export(str(self.source), self.folder)

    def logits(self, samples):
        """[frames, classes], of int16 or float samples alone."""
        samples = samples / 32768 if samples.dtype == np.int16 else samples
        inputs = self.extractor(np.float32(samples), sampling_rate=RATE, return_tensors="pt")
        with torch.no_grad():
            logits = self.model(**inputs).logits[0]
        if "input_features" in inputs:
            logits = logits[
                : self.model._get_subsampling_output_length(inputs.attention_mask.sum())
            ]
        return logits.numpy()

    def words(self, samples, frame_seconds):
        """Greedy decoding, a frame at a time: the text, start and end of each word."""
        words, is_open, frame = [], False, 0
        for label, run in itertools.groupby(self.logits(samples).argmax(1).tolist()):
            token = self.tokenizer.convert_ids_to_tokens(label)
            start, frame = frame, frame + len(list(run))
            is_open &= token[0] not in "|\u2581"
            if token[0] not in "|<":
                if not is_open:
                    words.append(["", start * frame_seconds, None])
                words[-1][0] += token.lstrip("\u2581")
                words[-1][2], is_open = frame * frame_seconds, True
        return [(text, round(start, 6), round(end, 6)) for text, start, end in words]


def timed_words(segments):
    return [(w.text, round(w.start, 6), round(w.end, 6)) for s in segments for w in s.words]


def assert_nearly_same(got, wanted):
    """Random weights leave some frames' two best scores within rounding of each other."""
    assert len(wanted) > 0
    assert len(set(got) ^ set(wanted)) <= 3 * (len(wanted) // 200)
    assert sorted(got, key=lambda word: word[1]) == got
    assert len(set(got)) == len(got)


def runners_up(decoder, logits):
    """Words that a decoder nearly wrote. As hot words they change its text."""
    best = decoder.decode(logits[:100], nbest=16)
    others = {word for each in best.alternatives for word in each.text.split()[:-1]}
    return sorted(others - set(best.text.split()))


def babble(rng, seconds):
    """int16 tones and noise, which change about ten times a second."""
    count = round(seconds * RATE)
    pitch, level = rng.uniform(0, 1, (2, count // 1500 + 1)).repeat(1500, 1)[:, :count]
    sound = level * np.sin(np.cumsum(pitch**2)) + 0.05 * rng.standard_normal(count)
    return (12000 * sound).astype(np.int16)


def write_audio(path, channels, rate, codec=None, layout=None, start=0.0):
    """Encode floats, [channels, samples], in the format that the suffix names."""
    av = pytest.importorskip("av")
    layout = layout or ["mono", "stereo"][len(channels) - 1]
    with av.open(path, "w") as file:
        stream = file.add_stream(codec or file.default_audio_codec, rate, layout=layout)
        interleaved = np.float32(channels).T.reshape(1, -1).copy()
        frame = av.AudioFrame.from_ndarray(interleaved, "flt", layout)
        frame.sample_rate, frame.pts = rate, round(start * rate)
        file.mux(stream.encode(frame) + stream.encode(None))
    return path


def write_wav(path, *pieces):
    """int16, with the standard library."""
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        for piece in pieces:
            file.writeframes(piece.tobytes())
    return path
