"""A team's ordinary mistakes. As a program, it repeats the one that it is told until it is killed.

Its arguments are the server's address and the hog's name. It prints a line before each round.
"""

import signal
import sys
from collections.abc import Callable

import numpy as np

import seqwire

Work = Callable[[], object]  # Queues one round, and waits for it.


def _random(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def program(gpu: seqwire.Session, on_gpu: bool) -> Work:
    a = gpu.tensor(_random(*[2048 if on_gpu else 768] * 2))
    with gpu.record() as recorded:
        for _ in range(1000):
            product = a @ a
    return lambda: (recorded.run(), product[0, 0].item())


def product(gpu: seqwire.Session, on_gpu: bool) -> Work:
    a = gpu.tensor(_random(*[16384 if on_gpu else 7168] * 2))
    return lambda: (a @ a)[0, 0].item()


def arithmetic(gpu: seqwire.Session, on_gpu: bool) -> Work:
    """Additions, each quick to launch and bandwidth-bound."""
    x = gpu.zeros(1 << (30 if on_gpu else 24))

    def work() -> float:
        for _ in range(200):
            y = x + x
        return y[0].item()

    return work


def bilstm(gpu: seqwire.Session, on_gpu: bool) -> Work:
    rnn = seqwire.Rnn(gpu, "lstm", 80, 512, num_layers=3, bidirectional=True)
    x = gpu.tensor(_random(1000, 16, 80))
    return lambda: rnn.forward(x).y[0, 0, 0].item()


def alignment(gpu: seqwire.Session, on_gpu: bool) -> Work:
    ctc, x = seqwire.Ctc(gpu), gpu.tensor(_random(30_000, 1, 32))
    labels = np.random.default_rng(0).integers(1, 32, (1, 10_000))
    return lambda: ctc.align(x, labels)


def search(gpu: seqwire.Session, on_gpu: bool) -> Work:
    ctc, x = seqwire.Ctc(gpu), gpu.tensor(_random(1500, 32 if on_gpu else 1, 500))
    return lambda: ctc.decode(x, beam=256)


def wav2vec2(gpu: seqwire.Session, on_gpu: bool) -> Work:
    """A training step of the base model, on PyTorch's device."""
    import torch
    import transformers

    from seqwire.torch import device

    place, batch, seconds = device(gpu), *((8, 10) if on_gpu else (1, 2))
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config()).to(place).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    x = torch.from_numpy(_random(batch, 16_000 * seconds)).to(place)
    labels = torch.randint(1, 32, (batch, 10 * seconds)).to(place)

    def step() -> float:
        (loss := model(x, labels=labels).loss).backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


HOGS = {
    each.__name__: each
    for each in (program, product, arithmetic, bilstm, alignment, search, wav2vec2)
}

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with seqwire.connect(sys.argv[1]) as session:
        work = HOGS[sys.argv[2]](session, session.info().backend == "cuda")
        while True:
            print(flush=True)
            work()
