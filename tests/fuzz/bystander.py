"""An honest session that works beside the fuzzer's."""

import numpy as np

import seqwire


class Bystander:
    """Its tensors stay on the server, and every round must give the first one's bytes."""

    def __init__(self, gpu):
        self._values = np.random.default_rng(0).integers(-3, 4, (6, 2, 3)).astype("float32")
        self._x = gpu.tensor(self._values)
        self._rnn = seqwire.Rnn(gpu, "lstm", 3, 5, bidirectional=True)
        self._ctc = seqwire.Ctc(gpu)
        self._first = self._train()

    def is_right(self):
        rows, values = self._x.reshape(12, 3), self._values.reshape(12, 3)
        exact = np.array_equal((rows @ rows.T).numpy(), values @ values.T)
        return exact and self._train() == self._first

    def _train(self):
        run = self._rnn.forward(self._x, [6, 4], training=True)
        result = self._ctc.loss(run.y, [[1, 2], [3]], [6, 4])
        return [each.numpy().tobytes() for each in (result.loss, run.backward(result.grad).x)]
