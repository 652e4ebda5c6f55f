"""What sharing costs a trainer that has the server to itself, beside the last commit without it.

As a program, it is one such trainer with a server of its own, both of the version that it imports.
"""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import torch

import seqwire
import servers
import training
from harness import header, require, row
from shapes import Shape
from training_peers import Network, Task

UNSHARED = "e9b3661"
MOST_RATIO = 1.03

# The host's speed varies by more than the target, between processes and from moment to moment.
PROCESSES, SECONDS_A_TASK = 3, 60
TASKS = {
    "cuda": {name: training.TASKS[name] for name in training.TARGETS},
    "cpu": {
        "tiny": Task(Shape(12, 2, 8, 8, 1, 1), 5, 2),
        "small": Task(Shape(32, 8, 40, 64, 2, 2), 29, 6),
    },
}
WAYS = ("at once", "late")
CALLERS = ("no token", "a token")  # With one, the server also measures the device's time.

_random = np.random.default_rng(0)


def train(backend: str, caller: str) -> None:
    """Answer a task's name with a loss after some steps, and a way with a step's milliseconds."""
    token = secrets.token_hex(16) if caller == CALLERS[1] else None
    with tempfile.NamedTemporaryFile("w") as file:
        print(token, file=file, flush=True)
        options = ["--listen", "127.0.0.1:0", "--backend", backend]
        options += ["--tokens", file.name] * bool(token)
        with (
            servers.started("-m", "seqwire_server", "serve", *options) as server,
            seqwire.connect(server.address, token=token) as gpu,
        ):
            for line in map(str.strip, sys.stdin):
                if task := TASKS[backend].get(line):
                    torch.manual_seed(0)
                    dtype = "float16" if backend == "cuda" else "float32"
                    ours = training.Ours(gpu, task, Network(task), dtype)
                    ways = dict(zip(WAYS, ours.take(training.varied(task)).ways(), strict=True))
                    print([ours.step() for _ in range(8)][-1].item(), flush=True)
                else:
                    print(training.epoch_ms(gpu, ways[line]), flush=True)


@contextlib.contextmanager
def trainers(backend: str, envs: list[dict[str, str]]) -> Iterator[np.ndarray]:
    """By process, caller and version."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with contextlib.ExitStack() as stack:
        every = np.empty((PROCESSES, len(CALLERS), len(envs)), object)
        for place in np.ndindex(every.shape):
            command = sys.executable, __file__, backend, CALLERS[place[1]]
            every[place] = stack.enter_context(
                subprocess.Popen(command, env=envs[place[2]], **pipes)
            )
        yield every


def ask(question: str, *processes: subprocess.Popen) -> list[float]:
    for each in processes:
        print(question, file=each.stdin)
    return [float(each.stdout.readline()) for each in processes]


def step_ms(name: str, every: np.ndarray) -> np.ndarray:
    """Each trainer's median, by way. They take turns in random order."""
    losses = ask(name, *every.flat)
    require(f"{name}'s loss", np.ptp(losses) / losses[0], 1e-3)
    for _ in range(4):  # They capture their graphs.
        ask(WAYS[1], *every.flat)
    rounds, end = [], time.monotonic() + SECONDS_A_TASK
    while time.monotonic() < end:
        rounds.append(times := np.empty((len(WAYS), every.size)))
        for own, way in zip(times, WAYS, strict=True):
            for place in _random.permutation(every.size):
                [own[place]] = ask(way, every.flat[place])
    return np.median(rounds, 0).reshape(len(WAYS), *every.shape)


def run(gpu: seqwire.Session) -> list[str]:
    backend, missed = gpu.info().backend, []
    columns = "shape", "loss read", "caller", "unshared, ms", "now", "ratio", "its standard error"
    with servers.of_version(UNSHARED) as env, trainers(backend, [env, dict(os.environ)]) as every:
        header("A trainer alone", *columns)
        for name in TASKS[backend]:
            for way, by_process in zip(WAYS, step_ms(name, every), strict=True):
                for caller, times in zip(CALLERS, by_process.swapaxes(0, 1), strict=True):
                    old, new = times.mean(0)
                    error = np.sqrt((times / (old, new)).var(0, ddof=1).sum() / PROCESSES)
                    figures = f"{old:.2f}", f"{new:.2f}", f"{new / old:.3f}", f"{error:.3f}"
                    row(name, way, caller, *figures)
                    if new > MOST_RATIO * old:
                        missed.append(f"{name}, {way}, with {caller}: {new / old:.3f} times")
    return missed


if __name__ == "__main__":
    train(*sys.argv[1:])
