"""A small model that trains, as a client's typical work. It serves tests and benchmarks."""

import numpy as np

import seqwire


class Learner:
    """Its seed fixes every byte that it computes."""

    def __init__(self, gpu, seed, inputs=8, hidden=8, frames=6, batch=3):
        gpu.seed(seed)
        self._random, self._shape = np.random.default_rng(seed), (frames, batch, inputs)
        self.rnn = seqwire.Rnn(gpu, "lstm", inputs, hidden, num_layers=2, dropout=0.2)
        self.head, self._ctc = seqwire.Linear(gpu, hidden, 5), seqwire.Ctc(gpu)
        self._adam = seqwire.Adam([self.rnn, self.head], lr=0.01)

    def step(self):
        """Queue a step. Return the loss, and the gradient of the features."""
        x = self._random.standard_normal(self._shape, np.float32)
        encoded = self.rnn.forward(x, training=True)
        scores = self.head.forward(encoded.y, training=True)
        labels = self._random.integers(1, 5, (self._shape[1], 2))
        result = self._ctc.loss(scores.y, labels, reduction="mean")
        dx = encoded.backward(scores.backward(result.grad).x).x
        self._adam.step()
        return result.loss, dx

    def weights(self):
        arrays = [*self.rnn.state_dict().values(), *self.head.state_dict().values()]
        return b"".join(array.tobytes() for array in arrays)
