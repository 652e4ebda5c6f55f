"""A whole training step: seqwire over TCP, PyTorch in process. Draws the README's chart."""

import copy
import itertools
import statistics
import time
from collections import deque
from collections.abc import Callable

import numpy as np
import torch

import chart
import seqwire
import servers
from harness import header, queued_ms, require, row
from shapes import SHAPES, Shape
from training_peers import Batch, Eager, Network, Task, Tuned

TASKS = {
    "speech": Task(SHAPES["speech"], 29, 80),
    "wide": Task(SHAPES["wide"], 1024, 80),
    "ocr": Task(SHAPES["ocr"], 80, 30),
    "near speech": Task(Shape(450, 24, 64, 320, 3, 2), 40, 70),
    "near wide": Task(Shape(350, 40, 96, 448, 3, 2), 700, 60),
    "near ocr": Task(Shape(150, 48, 48, 96, 2, 2), 96, 25),
}
# Times faster than the tuned peer in float16, with the loss read at once and read late.
TARGETS = {"speech": (3, 5), "wide": (2.5, 3), "ocr": (1.1, 2)}
SPEECH_OVER_EAGER = 25
MOST_PYTHON_MS = 1

BATCHES = 32
SPREAD = 0.15  # seqwire's frame counts are evenly spread this far to each side of the peers'.
ROUNDS = 3


class Ours:
    """Its loss is the sum, which is `scale` times the peers' mean. With many classes, the mean's
    gradients are too small for float16."""

    def __init__(self, gpu: seqwire.Session, task: Task, like: Network, dtype: str) -> None:
        self._dtype, sizes = dtype, (like.head.in_features, task.classes)
        self._rnn = seqwire.Rnn(gpu, "lstm", dtype=dtype, **task.shape.options)
        self._head = seqwire.Linear(gpu, *sizes, dtype=dtype, precision="fast")
        for layer, module in [(self._rnn, like.rnn), (self._head, like.head)]:
            layer.load_state_dict(module.state_dict())
        self._ctc = seqwire.Ctc(gpu)
        scale = self.scale = task.shape.batch * task.labels
        layers = [self._rnn, self._head]
        self._adam = seqwire.Adam(layers, eps=1e-8 * scale, max_grad_norm=5.0 * scale)

    def take(self, batches: list[Batch], place: Callable = np.asarray) -> "Ours":
        self._batches = itertools.cycle(
            [(place(x.astype(self._dtype)), *rest) for x, *rest in batches]
        )
        return self

    def step(self) -> seqwire.Tensor:
        x, lengths, labels = next(self._batches)
        encoded = self._rnn.forward(x, lengths, training=True)
        scores = self._head.forward(encoded.y, training=True)
        result = self._ctc.loss(scores.y, labels, lengths, reduction="sum")
        encoded.backward(scores.backward(result.grad).x)
        self._adam.step()
        return result.loss

    def ways(self) -> tuple[Callable[[], object], Callable[[], object]]:
        """Steps that read the loss at once, and late."""
        return lambda: self.step().item(), late(lambda: self.step().fetch(), lambda f: f.result())


def varied(task: Task) -> list[Batch]:
    counts = np.linspace(1 - SPREAD, 1 + SPREAD, BATCHES) * task.shape.frames
    return task.batches(np.random.default_rng(0).permutation(counts.round().astype(int)).tolist())


def late(start: Callable[[], object], finish: Callable) -> Callable[[], None]:
    """A step that reads the loss of the step before it."""
    pending = deque([start()])

    def step() -> None:
        pending.append(start())
        finish(pending.popleft())

    return step


def epoch_ms(gpu: seqwire.Session, step: Callable[[], object]) -> float:
    """The mean over all the batches."""
    gpu.sync()
    started = time.perf_counter()
    for _ in range(BATCHES):
        step()
    gpu.sync()
    return 1e3 * (time.perf_counter() - started) / BATCHES


def ours_ms(gpu: seqwire.Session, ours: Ours) -> list[float]:
    """With the loss read at once, and read late. The first three passes capture the graphs."""
    ways = ours.ways()
    for _ in range(3):
        epoch_ms(gpu, ways[1])
    return np.median([[epoch_ms(gpu, way) for way in ways] for _ in range(ROUNDS)], 0).tolist()


def theirs_ms(peer: Eager) -> list[float]:
    ways = lambda: peer.step().item(), late(peer.step, torch.Tensor.item)
    return [queued_ms(way, torch.cuda.synchronize, 100) for way in ways]


def measure(gpu: seqwire.Session, name: str) -> dict[str, list[float]]:
    network = Network(task := TASKS[name])
    fixed, batches = task.batches([task.shape.frames] * 4), varied(task)
    eager, tuned = Eager(copy.deepcopy(network), fixed), Tuned(copy.deepcopy(network), fixed)
    losses = [eager.step().item() for _ in range(8)]  # Each depends on all the steps before it.
    require("the tuned peer's loss", abs(tuned.step().item() / losses[0] - 1), 1e-2)
    times = {}
    for dtype in ("float16", "float32"):
        ours = Ours(gpu, task, network, dtype).take(fixed)
        for loss in losses:
            found = ours.step().item() / ours.scale
            require(f"{name}'s loss in {dtype}", abs(found / loss - 1), 1e-2)
        times[dtype] = ours_ms(gpu, ours.take(batches))
    return times | {"tuned": theirs_ms(tuned), "eager": theirs_ms(eager)}


def run(gpu: seqwire.Session) -> list[str]:
    header(
        "A training step, ms, with the loss read at once and late",
        *("shape", "seqwire, float16", "float32", "PyTorch, tuned", "eager"),
        *("float16 over tuned", "over eager"),
    )
    results, missed = {}, []
    for name in TASKS:
        times = results[name] = measure(gpu, name)
        tuned, eager = (np.divide(times[peer], times["float16"]) for peer in ("tuned", "eager"))
        row(name, *("{:.1f}, {:.1f}".format(*pair) for pair in (*times.values(), tuned, eager)))
        targets = zip(("at once", "late"), tuned, TARGETS[name.split()[-1]], strict=True)
        missed += [f"{name}, {how}: {got:.1f} times" for how, got, least in targets if got < least]
        if name == "speech" and eager[1] < SPEECH_OVER_EAGER:
            missed.append(f"speech: {eager[1]:.0f} times eager PyTorch")
    chart.draw({name: results[name] for name in TARGETS}, gpu.info().device)
    return missed


def run_python(_: seqwire.Session) -> list[str]:
    """With the features on the server, so that no time goes into moving them."""
    header("Python in a steady step, ms", "shape", "client's calls", "server's commands", "both")
    missed = []
    with servers.timed() as (address, server_seconds), seqwire.connect(address) as gpu:
        for name in TARGETS:
            task = TASKS[name]
            ours = Ours(gpu, task, Network(task), "float16").take(varied(task), gpu.tensor)
            times = []
            for _ in range(6 * BATCHES):
                before, started = server_seconds(), time.perf_counter()
                loss = ours.step()
                client = time.perf_counter() - started
                loss.item()
                times.append((client, server_seconds() - before))
            client, server = (
                1e3 * statistics.median(t) for t in zip(*times[3 * BATCHES :], strict=True)
            )
            row(name, f"{client:.2f}", f"{server:.2f}", f"{client + server:.2f}")
            missed += [f"{name}: {client + server:.2f} ms"] * (client + server >= MOST_PYTHON_MS)
    return missed
