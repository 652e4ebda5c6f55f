"""Ordinary models on seqwire's device over TCP, beside the same script on `cuda`.

Each runs in a process of its own, since PyTorch has one accelerator. As a program, it is that
script: it warms up, says so, waits for a line, and prints its figures as JSON.
"""

import contextlib
import json
import runpy
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

import seqwire
import seqwire.torch
import servers
from harness import header, require, row

ROOT = Path(__file__).resolve().parents[1]

# A batch's shape, and the times faster than `cuda` to be at lengths that repeat and at new ones.
MODELS = {
    "DeepSpeech2": ((32, 80, 800), 5, 5),
    "Crnn": ((64, 32, 512), 1, 1),
    "Wav2Vec2": ((8, 160_000), 0.7, 1),
}
TOLERANCES = {"float32": 2e-3, "bfloat16": 3e-2}  # Of the loss, without dropout.
LENGTHS, LABELS = 10, 24
MOST_MEMORY = 1.3
ROUND_TRIP_SECONDS, LEAST_DISTANT_SHARE = 0.02, 0.9


class Script:
    """`where` is "cuda" or a server's address."""

    def __init__(self, name: str, precision: str, where: str) -> None:
        self.models = runpy.run_path(str(ROOT / "examples/ctc_models.py"))
        self.name, self.precision, self.is_local = name, precision, where == "cuda"
        self.device = (
            torch.device(where) if self.is_local else seqwire.torch.device(seqwire.connect(where))
        )
        torch.manual_seed(0)
        self.model, (*leading, longest) = self.models[name]().to(self.device), MODELS[name][0]
        self.adam = torch.optim.AdamW(self.model.parameters())
        self.batches = [
            (
                torch.randn(*leading, length),
                torch.linspace(length, length // 2, leading[0]).long(),
                torch.randint(1, self.models["CLASSES"], (leading[0], LABELS)),
            )
            for length in range(longest, 0, -(longest // 100))[: 1 + LENGTHS]
        ]

    def loss(self, x: torch.Tensor, lengths: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        device = self.device
        with torch.autocast(device.type, torch.bfloat16, enabled=self.precision == "bfloat16"):
            return self.models["loss"](self.model, x.to(device), lengths, labels.to(device))

    def step_ms(self, batches: list, read_every: int = 1) -> float:
        """The median, over groups of steps that end with a read."""
        marks = [time.perf_counter()]
        for number, batch in enumerate(batches, 1):
            loss = self.loss(*batch)
            self.adam.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 5.0)
            self.adam.step()
            if number % read_every == 0:
                loss.item()
                marks.append(time.perf_counter())
        return 1e3 * statistics.median(b - a for a, b in pairwise(marks)) / read_every

    def warm_up(self) -> float:
        """Return the loss before training."""
        self.model.eval()
        loss = self.loss(*self.batches[0]).item()
        self.model.train()
        self.step_ms(self.batches[:1] * 3)
        return loss

    def measure(self, what: str) -> object:
        if what == "memory":  # seqwire's server watches its own.
            if self.is_local:
                torch.cuda.reset_peak_memory_stats()
            self.step_ms(self.batches[:1])
            return self.is_local and (
                torch.cuda.max_memory_allocated(),
                torch.cuda.memory_reserved(),
            )
        if ":" in what:  # A server's address, with which it starts anew and seldom reads.
            again = Script(self.name, self.precision, what)
            loss = again.warm_up()
            again.step_ms(again.batches[1:])
            return loss, again.step_ms(again.batches[1:] * 3, LENGTHS)
        return self.step_ms(self.batches[1:])


@contextlib.contextmanager
def script(*arguments: str) -> Iterator[Callable[..., Any]]:
    """What asks it for a figure. The first answer comes unasked, and is its loss."""
    command, pipe = [sys.executable, __file__, *arguments], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def ask(what: str = "") -> Any:
            if what:
                print(what, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def compare(name: str, precision: str) -> list[str]:
    with (
        servers.watched() as (address, watch),
        script(name, precision, address) as ours,
        script(name, precision, "cuda") as theirs,
    ):
        require(f"{name}'s loss", abs(ours() / theirs() - 1), TOLERANCES[precision])
        new, steady = ((ours(what), theirs(what)) for what in ("new lengths", "the same again"))
        memory = zip(watch(lambda: ours("memory")), theirs("memory"), strict=True)
        used, reserved = ([each / 2**30 for each in pair] for pair in memory)
    times = (f"{a:.1f} | {b:.1f} | {b / a:.2f}" for a, b in (steady, new))
    row(name, precision, *times, *(f"{a:.2f}, {b:.2f}" for a, b in (used, reserved)))
    speed_ups = zip((steady, new), MODELS[name][1:], strict=True)
    missed = [f"{name} in {precision}"] * any(b < least * a for (a, b), least in speed_ups)
    return missed + [f"{name}'s memory in {precision}"] * (used[0] > MOST_MEMORY * used[1])


def at_a_distance(address: str) -> list[str]:
    """One process takes both ways in turn, since two can differ by a third."""
    with (
        servers.started(ROOT / "tests/helpers/proxy.py", address, ROUND_TRIP_SECONDS) as proxy,
        script("DeepSpeech2", "float32", address) as ask,
    ):
        ask()
        losses, times = zip(*map(ask, [address, proxy.address] * 3), strict=True)
    require("the loss at a distance", max(losses) - min(losses), 0)
    near, far = map(statistics.median, (times[::2], times[1::2]))
    print(f"\nDeep Speech 2, read every tenth step: {near:.1f} ms, and {far:.1f} at 20 ms")
    return ["Deep Speech 2 at a distance"] * (near < LEAST_DISTANT_SHARE * far)


def run(gpu: seqwire.Session) -> list[str]:
    header(
        "A step on PyTorch's device, ms; and memory in GiB, of seqwire and of cuda",
        *("model", "precision", "seqwire", "cuda", "speed-up", "at new lengths", "cuda"),
        *("speed-up", "peak in use", "reserved"),
    )
    missed = [miss for name in MODELS for each in TOLERANCES for miss in compare(name, each)]
    return missed + at_a_distance(gpu._link.address)


if __name__ == "__main__":
    own = Script(*sys.argv[1:])
    print(own.warm_up(), flush=True)
    for line in sys.stdin:
        print(json.dumps(own.measure(line.strip())), flush=True)
