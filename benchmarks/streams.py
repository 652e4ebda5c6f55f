"""Live streams through a served model: their latency and their rate, beside release 0.1.0's."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import callers
import seqwire
import servers
from harness import header, require, row

RELEASE = "0.1.0"
HIDDEN, LAYERS, CLASSES = 512, 3, 29
PROCESSES = 8
SECONDS = 3.0
CURVE = (100, 1000, 2000)
FLAT_OUT_STREAMS = 1000
MOST_P99_MS, LEAST_SPEED_UP, LEAST_BATCHING_GAIN = 50, 4, 10


class Load(NamedTuple):
    """
    Attributes:
        values, refusals: what the streams' processes report, and what the knocking one does.
        client_seconds, server_seconds: of processor time.
    """

    start: float
    values: np.ndarray
    refusals: np.ndarray
    client_seconds: float
    server_seconds: float

    @property
    def rate(self) -> float:
        """Of callers who go flat out: chunks a second, once under way."""
        counted = (self.values > self.start + 1) & (self.values <= self.start + SECONDS)
        return counted.sum() / (SECONDS - 1)


class Version(contextlib.ExitStack):
    """One version's callers, in processes of their own, and its servers."""

    def __init__(self, name: str, env: dict[str, str] | None = None) -> None:
        super().__init__()
        self.name, self._env = name, env
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        command = sys.executable, callers.__file__
        self._processes = [
            self.enter_context(subprocess.Popen(command, env=env, **pipes))
            for _ in range(PROCESSES + 1)
        ]

    @contextlib.contextmanager
    def serving(self, model: "Model", *options: object) -> Iterator[servers.Server]:
        command = "-m", "seqwire_server", "serve", "--listen", "127.0.0.1:0", *options
        own = "--backend", model.backend, "--model", f"{callers.MODEL}={model.path}"
        with servers.started(*command, *own, env=self._env) as server:
            check(server.address, self.name, model.offline)
            yield server

    def load(self, server: servers.Server, how: str, streams: int, knock: bool = False) -> Load:
        jobs = [(how, len(part)) for part in np.array_split(range(streams), PROCESSES)]
        jobs += [("knock", 0)] * knock
        busy = self._processes[: len(jobs)]
        for process, (kind, share) in zip(busy, jobs, strict=True):
            job = {"address": server.address, "how": kind, "streams": share}
            print(json.dumps(job), file=process.stdin)
        if any(process.stdout.readline() != f"ready {self.name}\n" for process in busy):
            raise SystemExit(f"a caller of {self.name} could not open its streams")
        start, before = time.monotonic() + 0.1, processor_seconds(server.pid)
        for process in busy:
            print(json.dumps([start, start + SECONDS]), file=process.stdin)
        time.sleep(max(start + SECONDS + 0.2 - time.monotonic(), 0))  # Then the streams finish.
        spent = processor_seconds(server.pid) - before
        values, seconds = zip(*(json.loads(each.stdout.readline()) for each in busy), strict=True)
        refusals = np.ravel(values[PROCESSES:])
        return Load(start, np.concatenate(values[:PROCESSES]), refusals, sum(seconds), spent)


class Model(NamedTuple):
    path: Path
    backend: str
    offline: seqwire.Hypothesis  # The callers' chunks, decoded.


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def released() -> Iterator[Version]:
    with servers.of_version(RELEASE) as env, Version(RELEASE, env) as version:
        yield version


@contextlib.contextmanager
def saved_model(gpu: seqwire.Session, hidden: int, layers: int) -> Iterator[Model]:
    """Untrained, but scaled so that labels keep coming."""
    gpu.seed(0)
    rnn = seqwire.Rnn(gpu, "lstm", callers.FEATURES, hidden, num_layers=layers)
    head = seqwire.Linear(gpu, hidden, CLASSES)
    for name, parameter in (rnn.parameters() | head.parameters()).items():
        parameter.scale(0 if "bias" in name else 100 if name == "weight" else 3)
    y = rnn.forward(callers.CHUNKS.reshape(-1, 1, callers.FEATURES)).y
    [[offline]] = seqwire.Ctc(gpu).decode(head.forward(y).y)
    with tempfile.TemporaryDirectory() as folder:
        seqwire.save(path := Path(folder, "model"), rnn=rnn, head=head)
        yield Model(path, gpu.info().backend, offline)


def check(address: str, version: str, offline: seqwire.Hypothesis) -> None:
    with seqwire.connect(address) as gpu, gpu.recognize(callers.MODEL) as stream:
        if gpu.info().version != version:
            raise SystemExit(f"the server is {gpu.info().version}, and not {version}")
        for chunk in callers.CHUNKS:
            stream.send(chunk)
        found, wanted = (
            set(zip(it.labels, it.frames, strict=True)) for it in (stream.finish(), offline)
        )
    require("a stream's labels", len(found ^ wanted) / len(wanted), 0.02)  # Near ties may differ.


def latency_row(name: str, latencies: np.ndarray) -> float:
    p50, p99, worst = 1e3 * np.percentile(latencies, [50, 99, 100])
    row(name, f"{p50:.1f}", f"{p99:.1f}", f"{worst:.1f}")
    return p99


def rate_header() -> None:
    title = f"{FLAT_OUT_STREAMS:,} streams flat out, with processor time in µs for each chunk"
    header(title, "server and client", "chunks a second", "server's time", "client's time")


def rate_row(name: str, version: Version, server: servers.Server) -> float:
    load = version.load(server, "flat out", FLAT_OUT_STREAMS)
    times = 1e6 * np.array([load.server_seconds, load.client_seconds]) / len(load.values)
    row(name, f"{load.rate:,.0f}", *(f"{each:.1f}" for each in times))
    return load.rate


def run(gpu: seqwire.Session) -> list[str]:
    most = CURVE[-1]
    with saved_model(gpu, HIDDEN, LAYERS) as model, Version(seqwire.__version__) as ours:
        header("Real-time streams: ms from chunk to result", "streams", "median", "p99", "worst")
        with ours.serving(model, "--max-streams", most) as server:
            for streams in CURVE:
                p99 = latency_row(f"{streams:,}", ours.load(server, "real time", streams).values)
            full = ours.load(server, "real time", most, knock=True)
            full_p99 = latency_row(f"{most:,}, the limit, refusing 100 a second", full.values)
            latency_row("those refusals", full.refusals)
            rate_header()
            rate = rate_row(ours.name, ours, server)
        with released() as release, release.serving(model) as server:
            speed_up = rate / rate_row(RELEASE, release, server)
        with ours.serving(model, "--max-batch", 1) as server:
            gain = rate / rate_row(f"{ours.name} with --max-batch 1", ours, server)

    met = {
        f"p99 of {p99:.0f} ms at {most:,}": p99 < MOST_P99_MS,
        f"p99 of {full_p99:.0f} ms at the limit": full_p99 < MOST_P99_MS,
        f"{speed_up:.1f} times the rate of {RELEASE}": speed_up >= LEAST_SPEED_UP,
        f"batching gains {gain:.1f} times": gain >= LEAST_BATCHING_GAIN,
    }
    return [f"streams: {miss}" for miss in met if not met[miss]]


def run_cpu(gpu: seqwire.Session) -> list[str]:
    """With a model so small that nearly all the time is the host's. It needs no GPU."""
    rate_header()
    with saved_model(gpu, 4, 1) as model, Version(seqwire.__version__) as ours, released() as old:
        for version in (ours, old):
            with version.serving(model) as server:
                rate_row(version.name, version, server)
    return []
