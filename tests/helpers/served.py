"""Models to serve, and what offline decoding in PyTorch makes of an utterance."""

import numpy as np
import torch

import seqwire

FEATURES, CLASSES = 5, 6

# PyTorch's class and arguments, ours beyond those, the blank, and how close two scores are to tie.
MODELS = {
    "lstm": ("LSTM", {"num_layers": 2, "dropout": 0.5}, {}, 0, 2e-2),
    "gru": ("GRU", {}, {"dtype": "float16", "batch_first": True}, 5, 2e-2),
    "exact": ("LSTM", {"proj_size": 7}, {"dtype": "float64"}, 0, 1e-9),
}


class Model:
    """Made in PyTorch, with weights large enough for the state to matter."""

    def __init__(self, name):
        self._kind, self._shared, self._own, self.blank, self.tie = MODELS[name]
        torch.manual_seed(0)
        self.rnn = getattr(torch.nn, self._kind)(FEATURES, 16, **self._shared).eval()
        self.head = torch.nn.Linear(self._shared.get("proj_size", 16), CLASSES)
        with torch.no_grad():
            for layer, scale in [(self.rnn, 3), (self.head, 20)]:
                for name, parameter in layer.named_parameters():
                    parameter *= 0.1 if "bias" in name else scale
        self.rnn.double(), self.head.double()

    def save(self, gpu, path):
        rnn = seqwire.Rnn(gpu, self._kind.lower(), FEATURES, 16, **self._shared, **self._own)
        head = seqwire.Linear(
            gpu, self.head.in_features, CLASSES, dtype=self._own.get("dtype", "float32")
        )
        rnn.load_state_dict(self.rnn.state_dict())
        head.load_state_dict(self.head.state_dict())
        metadata = {"blank": self.blank} if self.blank else None
        seqwire.save(path, metadata=metadata, body=rnn, top=head, adam=seqwire.Adam([rnn, head]))

    def check(self, transcript, utterance):
        """Labels may differ only where a frame's two best scores tie, or its predecessor's."""
        assert (transcript.frames_seen, len(transcript.labels)) == (
            len(utterance),
            len(transcript.frames),
        )
        if not len(utterance):
            assert (transcript.labels, transcript.score) == ([], 0)
            return
        with torch.no_grad():
            scores = self.head(self.rnn(torch.tensor(utterance).double())[0]).log_softmax(1)
        top, best = (each.numpy() for each in scores.topk(2))
        path, tied = best[:, 0], top[:, 0] - top[:, 1] < self.tie
        begins = (path != np.append(self.blank, path[:-1])) & (path != self.blank)
        sure = ~(tied | np.append(False, tied[:-1]))
        assert len(utterance) < 100 or (begins & sure).sum() > len(utterance) / 10, "too easy"
        found = np.full(len(path), -1)
        found[transcript.frames] = transcript.labels
        np.testing.assert_array_equal(found[sure], np.where(begins, path, -1)[sure])
        assert abs(transcript.score - top[:, 0].sum()) < self.tie * np.sqrt(len(path))


def utterance(rng, frames):
    return rng.standard_normal((frames, FEATURES), np.float32)


def cut(rng, frames, longest):
    """Into chunks of random lengths, some of them empty."""
    ends = rng.integers(0, longest + 1, 2 * len(frames) + 1).cumsum()
    return np.split(frames, ends[ends < len(frames)])
