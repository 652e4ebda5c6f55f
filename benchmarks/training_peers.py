"""A training step in PyTorch, as most write it and as an expert would."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from shapes import Shape

Batch = tuple[np.ndarray, np.ndarray, np.ndarray]  # Features, lengths and labels.


class Task(NamedTuple):
    shape: Shape
    classes: int
    labels: int  # Of a sequence.

    def batches(self, frame_counts: list[int]) -> list[Batch]:
        """Their lengths run from all the frames down to half of them, in any order."""
        rng, shape, batches = np.random.default_rng(0), self.shape, []
        for frames in frame_counts:
            lengths = shape._replace(frames=frames).lengths
            lengths[1:] -= rng.integers(0, 4, shape.batch - 1)
            x = rng.standard_normal((frames, shape.batch, shape.inputs), np.float32)
            labels = rng.integers(1, self.classes, (shape.batch, self.labels))
            batches.append((x, rng.permutation(lengths), labels))
        return batches


class Network(torch.nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.rnn = torch.nn.LSTM(**task.shape.options)
        self.head = torch.nn.Linear(task.shape.directions * task.shape.hidden, task.classes)

    def forward(self, x: torch.Tensor, lengths: torch.Tensor | None = None) -> torch.Tensor:
        if lengths is None:
            y = self.rnn(x)[0]
        else:
            y = pad_packed_sequence(self.rnn(pack_padded_sequence(x, lengths))[0])[0]
        return self.head(y).float().log_softmax(2)


class Eager:
    """Packed, in float32. Its batches wait sorted and in pinned memory."""

    def __init__(self, network: Network, batches: list[Batch], dtype=torch.float32, **adam) -> None:
        self._network = network.to("cuda", dtype)
        network.rnn.flatten_parameters()
        self._parameters = list(network.parameters())
        self._adam = torch.optim.Adam(self._parameters, fused=True, **adam)
        pinned = []
        for x, lengths, labels in batches:
            order = np.argsort(-lengths, kind="stable")
            parts = torch.from_numpy(x.take(order, 1)).to(dtype), torch.from_numpy(labels[order])
            pinned.append(
                (*(part.pin_memory() for part in parts), torch.from_numpy(lengths[order]))
            )
        self._batches = itertools.cycle(pinned)

    def step(self) -> torch.Tensor:
        x, labels, lengths = next(self._batches)
        x, labels = x.cuda(non_blocking=True), labels.cuda(non_blocking=True)
        counts = torch.full_like(lengths, labels.shape[1])
        loss = functional.ctc_loss(self._scores(x, lengths), labels, lengths, counts)
        self._adam.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, 5.0)
        self._adam.step()
        return loss.detach()

    def _scores(self, x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self._network(x, lengths)


class Tuned(Eager):
    """In float16 and padded to one shape, with the network replayed as CUDA graphs. Its backward
    direction reads the padding, and it keeps no float32 weights, so it does less than seqwire."""

    def __init__(self, network: Network, batches: list[Batch]) -> None:
        super().__init__(network, batches, torch.float16, lr=1e-5, eps=1e-3)
        sample = torch.from_numpy(batches[0][0]).to("cuda", torch.float16)
        self._network = torch.cuda.make_graphed_callables(network, (sample,))

    def _scores(self, x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self._network(x)
