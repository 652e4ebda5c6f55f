"""Live streams through a served model: latency against their number, and what batching gains."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import callers
import seqwire
import servers
from harness import header, require, row

HIDDEN, LAYERS, CLASSES = 512, 3, 29
PROCESSES = 8
SECONDS = 3.0
CURVE = (100, 500, 1000, 1250, 1500)
STREAMS, MOST_P99_MS, LEAST_GAIN = 1000, 50, 10


class Generator(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self._processes = [
            self.enter_context(subprocess.Popen([sys.executable, callers.__file__], **pipes))
            for _ in range(PROCESSES + 1)
        ]

    def load(self, address: str, how: str, streams: int, knock: bool = False) -> tuple:
        """The start, what the streams' processes report, and what the knocking one does."""
        jobs = [(how, len(part)) for part in np.array_split(range(streams), PROCESSES)]
        jobs += [("knock", 0)] * knock
        busy = self._processes[: len(jobs)]
        for process, (kind, count) in zip(busy, jobs, strict=True):
            print(
                json.dumps({"address": address, "how": kind, "streams": count}), file=process.stdin
            )
        if any(process.stdout.readline() != "ready\n" for process in busy):
            raise SystemExit("a caller could not open its streams")
        start = time.monotonic() + 0.1
        for process in busy:
            print(json.dumps([start, start + SECONDS]), file=process.stdin)
        reports = [json.loads(process.stdout.readline()) for process in busy]
        return start, np.concatenate(reports[:PROCESSES]), np.ravel(reports[PROCESSES:])


def save_model(gpu: seqwire.Session, path: Path) -> seqwire.Hypothesis:
    """Untrained, but scaled so that labels keep coming. Return the callers' chunks, decoded."""
    gpu.seed(0)
    rnn = seqwire.Rnn(gpu, "lstm", callers.FEATURES, HIDDEN, num_layers=LAYERS)
    head = seqwire.Linear(gpu, HIDDEN, CLASSES)
    for name, parameter in (rnn.parameters() | head.parameters()).items():
        parameter.scale(0 if "bias" in name else 100 if name == "weight" else 3)
    seqwire.save(path, rnn=rnn, head=head)
    y = rnn.forward(callers.CHUNKS.reshape(-1, 1, callers.FEATURES)).y
    return seqwire.Ctc(gpu).decode(head.forward(y).y)[0][0]


def check(address: str, offline: seqwire.Hypothesis) -> None:
    with seqwire.connect(address) as gpu, gpu.recognize(callers.MODEL) as stream:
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


def run(gpu: seqwire.Session) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, Generator() as generator:
        offline = save_model(gpu, path := Path(folder) / "model")

        @contextlib.contextmanager
        def serving(*options: object):
            command = "-m", "seqwire_server", "serve", "--listen", "127.0.0.1:0", *options
            with servers.started(*command, "--model", f"{callers.MODEL}={path}") as server:
                check(server.address, offline)
                yield server.address

        def throughput(address: str) -> float:
            """Chunks a second, once under way."""
            start, answers, _ = generator.load(address, "flat out", STREAMS)
            return ((answers > start + 1) & (answers <= start + SECONDS)).sum() / (SECONDS - 1)

        header("Real-time streams: ms from chunk to result", "streams", "median", "p99", "worst")
        with serving() as address:
            p99 = {
                n: latency_row(f"{n:,}", generator.load(address, "real time", n)[1]) for n in CURVE
            }
            batched = throughput(address)
        with serving("--max-streams", STREAMS, "--grace", 0) as address:
            _, latencies, refusals = generator.load(address, "real time", STREAMS, knock=True)
            full_p99 = latency_row(f"{STREAMS:,}, the limit, refusing 100 a second", latencies)
            latency_row("those refusals", refusals)
        with serving("--max-batch", 1) as address:
            alone = throughput(address)

    header(
        f"{STREAMS:,} streams flat out", "batching", "chunks a second", "real-time streams' worth"
    )
    for name, rate in [("on", batched), ("off", alone)]:
        row(name, f"{rate:,.0f}", f"{rate * callers.PERIOD_SECONDS:,.0f}")
    met = {
        f"p99 of {p99[STREAMS]:.0f} ms": p99[STREAMS] < MOST_P99_MS,
        f"p99 of {full_p99:.0f} ms at the limit": full_p99 < MOST_P99_MS,
        f"batching gains {batched / alone:.1f} times": batched >= LEAST_GAIN * alone,
    }
    return [f"streams: {miss}" for miss in met if not met[miss]]
