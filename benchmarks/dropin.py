"""One PyTorch training script on the CPU, with its layers from torch.nn and from seqwire.torch."""

import time
from types import ModuleType

import numpy as np
import torch

import seqwire
import seqwire.torch
from harness import error, header, require, row
from shapes import SHAPES, Shape

CLASSES, CORES = 29, 4
LEAST_SPEEDUP = 10
MOST_ERROR = 5e-3  # The GPU's products and PyTorch's float32 CTC are each off by nearly 1e-3.


class Script:
    """The batch stays padded, since packed, PyTorch's backward pass is many times slower."""

    def __init__(self, nn: ModuleType, shape: Shape) -> None:
        torch.manual_seed(0)
        self.rnn, self.ctc = nn.LSTM(**shape.options), nn.CTCLoss()
        self.head = torch.nn.Linear(shape.directions * shape.hidden, CLASSES)
        self.parameters = [*self.rnn.parameters(), *self.head.parameters()]
        self.adam = torch.optim.Adam(self.parameters, fused=True)
        self.x = torch.randn(shape.frames, shape.batch, shape.inputs)
        self.labels = torch.randint(1, CLASSES, (shape.batch, shape.frames // 5))
        self.lengths = torch.from_numpy(shape.lengths)

    def step(self) -> np.ndarray:
        """Train on the batch. Returns the ms of forward, backward and the update."""
        clock = [time.perf_counter()]
        self.adam.zero_grad()
        scores = self.head(self.rnn(self.x)[0]).log_softmax(2)
        self.loss = self.ctc(scores, self.labels, self.lengths, self.lengths // 5)
        clock.append(time.perf_counter())
        self.loss.backward()
        clock.append(time.perf_counter())
        self.adam.step()
        return 1e3 * np.diff([*clock, time.perf_counter()])

    def results(self) -> list[torch.Tensor]:
        return [self.loss, *(parameter.grad for parameter in self.parameters)]


def run(_: seqwire.Session, shape: Shape = SHAPES["speech"]) -> list[str]:
    threads = torch.get_num_threads()
    torch.set_num_threads(CORES)
    theirs, ours = Script(torch.nn, shape), Script(seqwire.torch, shape)
    for script in (theirs, ours):
        script.step()  # Which also warms up.
    worst = max(map(error, ours.results(), theirs.results()))
    require("the loss and the gradients", worst, MOST_ERROR)

    header(
        f"A PyTorch script's training step on {CORES} cores, ms",
        *("import", "forward", "backward", "Adam", "step"),
    )
    speedup = measure("torch.nn", theirs, 3) / measure("seqwire.torch", ours, 11)
    torch.set_num_threads(threads)
    print(f"\nSpeed-up {speedup:.1f}; the first step's loss and gradients agree to {worst:.1e}.")
    return [] if speedup >= LEAST_SPEEDUP else ["dropin: speed"]


def measure(name: str, script: Script, steps: int) -> float:
    """Show the median step, and return its time."""
    parts = sorted((script.step() for _ in range(steps)), key=sum)[steps // 2]
    row(name, *(f"{ms:.0f}" for ms in (*parts, parts.sum())))
    return parts.sum()
