"""A whole training step: seqwire over TCP, PyTorch in process. Draws the README's chart."""

import itertools
from collections import deque
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import chart
import seqwire
from harness import header, queued_ms, require, row
from peers import Problem
from shapes import SHAPES, Shape

# Classes, labels a sequence, and the speed-ups to reach with the loss read at once and read late.
TASKS = {"speech": (29, 80, 10, 15), "wide": (1024, 80, 6, 6), "ocr": (80, 30, 6, 6)}
BATCHES = 8

Batch = tuple[np.ndarray, np.ndarray, np.ndarray]


def make_batches(shape: Shape, classes: int, count: int) -> list[Batch]:
    """Features, lengths and labels. The lengths descend, as PyTorch likes, and differ by batch."""
    rng, batches = np.random.default_rng(0), []
    for _ in range(BATCHES):
        lengths = np.sort(shape.lengths - rng.integers(0, 4, shape.batch))[::-1].copy()
        lengths[0] = shape.frames
        x = rng.standard_normal((shape.frames, shape.batch, shape.inputs), np.float32)
        batches.append((x, lengths, rng.integers(1, classes, (shape.batch, count))))
    return batches


class Theirs:
    """Its batches wait in pinned memory, as a DataLoader can leave them."""

    def __init__(self, shape: Shape, classes: int, batches: list[Batch]) -> None:
        self.rnn = torch.nn.LSTM(**shape.options).cuda()
        self.head = torch.nn.Linear(shape.directions * shape.hidden, classes).cuda()
        self._parameters = [*self.rnn.parameters(), *self.head.parameters()]
        self._adam = torch.optim.Adam(self._parameters, fused=True)
        pinned = [[torch.from_numpy(part).pin_memory() for part in batch] for batch in batches]
        self._batches = itertools.cycle(pinned)

    def step(self, packed: bool = True) -> torch.Tensor:
        x, lengths, labels = next(self._batches)
        x, labels = x.cuda(non_blocking=True), labels.cuda(non_blocking=True)
        if packed:
            y = pad_packed_sequence(self.rnn(pack_padded_sequence(x, lengths))[0])[0]
        else:
            y = self.rnn(x)[0]
        counts = torch.full_like(lengths, labels.shape[1])
        loss = functional.ctc_loss(self.head(y).log_softmax(2), labels, lengths, counts)
        self._adam.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, 5.0)
        self._adam.step()
        return loss.detach()


class Ours:
    def __init__(self, gpu: seqwire.Session, shape: Shape, like: Theirs, batches: list) -> None:
        self._rnn = seqwire.Rnn(gpu, "lstm", **shape.options)
        self._head = seqwire.Linear(gpu, like.head.in_features, like.head.out_features)
        for layer, module in [(self._rnn, like.rnn), (self._head, like.head)]:
            layer.load_state_dict({name: each.cpu() for name, each in module.state_dict().items()})
        self._ctc = seqwire.Ctc(gpu)
        self._adam = seqwire.Adam([self._rnn, self._head], max_grad_norm=5.0)
        self._batches = itertools.cycle(batches)

    def step(self) -> seqwire.Tensor:
        x, lengths, labels = next(self._batches)
        encoded = self._rnn.forward(x, lengths, training=True)
        scores = self._head.forward(encoded.y, training=True)
        result = self._ctc.loss(scores.y, labels, lengths, reduction="mean")
        encoded.backward(scores.backward(result.grad).x)
        self._adam.step()
        return result.loss


def late(start: Callable[[], object], finish: Callable) -> Callable[[], None]:
    """A step that reads the loss of the step before it."""
    pending = deque([start()])

    def step() -> None:
        pending.append(start())
        finish(pending.popleft())

    return step


def stalls(gpu: seqwire.Session, ours: Ours) -> tuple[float, float]:
    """The server's ms on a step that is queued behind about 200 ms of other work, which it would
    sit through if anything waited for the device; and the MiB allocated in twenty more steps."""
    a, c = gpu.matrix(8192, 8192), gpu.matrix(8192, 8192)
    c.add_mat_mat(a, a)
    for _ in range(2 * BATCHES):  # These two may have taken memory that the steps had used.
        ours.step().item()
    free = torch.cuda.mem_get_info()[0]
    for _ in range(10):
        c.add_mat_mat(a, a)
    with gpu.profile() as profile:
        ours.step()
    for _ in range(20):
        ours.step().item()
    return 1e3 * profile.total.server_seconds, (free - torch.cuda.mem_get_info()[0]) / 2**20


def measure(gpu: seqwire.Session, name: str) -> tuple[dict[str, float], list[str]]:
    shape, (classes, count, *targets) = SHAPES[name], TASKS[name]
    batches, wait = make_batches(shape, classes, count), torch.cuda.synchronize
    theirs = Theirs(shape, classes, batches)
    ours = Ours(gpu, shape, theirs, batches)
    for _ in range(BATCHES):  # From the second on, a loss depends on all that the steps do.
        require(f"{name}'s loss", abs(ours.step().item() / theirs.step().item() - 1), 1e-2)

    times = {
        "seqwire": queued_ms(lambda: ours.step().item(), gpu.sync, 200, 5),
        "seqwire, late": queued_ms(
            late(lambda: ours.step().fetch(), lambda f: f.result()), gpu.sync, 200, 5
        ),
        "PyTorch": queued_ms(lambda: theirs.step().item(), wait, 200),
        "PyTorch, late": queued_ms(late(theirs.step, torch.Tensor.item), wait, 200),
        "PyTorch, padded": queued_ms(lambda: theirs.step(packed=False).item(), wait),
        "cuDNN": min(
            queued_ms(peer, wait) for _, peer in Problem("lstm", shape, "float32").cudnn()
        ),
    }
    speedups = [times[f"PyTorch{how}"] / times[f"seqwire{how}"] for how in ("", ", late")]
    server_ms, allocated = stalls(gpu, ours)
    row(
        *(name, *(f"{ms:.1f}" for ms in times.values()), *(f"{each:.1f}" for each in speedups)),
        *(f"{server_ms:.1f}", f"{allocated:.0f}"),
    )
    met = {
        f"{speedups[0]:.1f} times PyTorch": speedups[0] >= targets[0],
        f"{speedups[1]:.1f} times PyTorch, read late": speedups[1] >= targets[1],
        "a step waits for the device": server_ms < 100,
        "a steady step allocates": allocated <= 0,
    }
    return times, [f"{name}: {miss}" for miss in met if not met[miss]]


def run(gpu: seqwire.Session) -> list[str]:
    header(
        "A training step, ms",
        *("shape", "seqwire", "late", "PyTorch", "late", "PyTorch, padded", "cuDNN in a graph"),
        *("speed-up", "late", "server's thread", "MiB allocated"),
    )
    results = {name: measure(gpu, name) for name in TASKS}
    chart.draw({name: times for name, (times, _) in results.items()}, gpu.info().device)
    return [miss for _, missed in results.values() for miss in missed]
