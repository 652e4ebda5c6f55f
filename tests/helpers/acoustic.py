"""Tiny speech models with random weights, and what transformers makes of audio with them."""

import json
import string

import numpy as np
import tokenizers
import torch
import transformers

from seqwire_cli.exporter import export

RATE = 16000
LETTERS = ["<pad>", "<unk>", "|", *"ABCDEFGH"]
SUBWORDS = ["<unk>", *(mark + c for mark in ("\u2581", "") for c in string.ascii_lowercase[:5])]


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


def babble(rng, seconds):
    """int16 tones and noise, which change about ten times a second."""
    count = round(seconds * RATE)
    pitch, level = rng.uniform(0, 1, (2, count // 1500 + 1)).repeat(1500, 1)[:, :count]
    wave = level * np.sin(np.cumsum(pitch**2)) + 0.05 * rng.standard_normal(count)
    return (12000 * wave).astype(np.int16)
