"""A client that trains a 3-layer BiLSTM flat out, at the address that is its argument.

It answers each line of its standard input with the number of steps that the server has finished,
and stops at its end.
"""

import sys
import threading
from collections import deque

import numpy as np

import seqwire

FRAMES, BATCH, STEPS_AHEAD = 400, 32, 64

finished = 0


def answer() -> None:
    for _ in sys.stdin:
        print(finished, flush=True)


def train(gpu: seqwire.Session, answering: threading.Thread) -> None:
    global finished
    rnn = seqwire.Rnn(gpu, "lstm", 80, 256, num_layers=3, bidirectional=True)
    head, ctc = seqwire.Linear(gpu, 512, 29), seqwire.Ctc(gpu)
    adam, random, losses = seqwire.Adam([rnn, head]), np.random.default_rng(0), deque()
    x = gpu.tensor(random.standard_normal((FRAMES, BATCH, 80), np.float32))
    labels = random.integers(1, 29, (BATCH, 60))
    while answering.is_alive():
        encoded = rnn.forward(x, training=True)
        scores = head.forward(encoded.y, training=True)
        result = ctc.loss(scores.y, labels, reduction="mean")
        encoded.backward(scores.backward(result.grad).x)
        adam.step()
        losses.append(result.loss.fetch())
        while losses and (len(losses) > STEPS_AHEAD or losses[0].done()):
            losses.popleft().result()
            finished += 1


if __name__ == "__main__":
    (thread := threading.Thread(target=answer, daemon=True)).start()
    with seqwire.connect(sys.argv[1]) as session:
        train(session, thread)
