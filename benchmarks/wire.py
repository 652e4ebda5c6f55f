"""What the network and its plumbing cost: a round trip, a command, distance, and the import."""

import contextlib
import io
import os
import queue
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import grpc
import numpy as np

import seqwire
import servers
from harness import header, row
from seqwire._shared.wire import READ_WINDOW_BYTES, channel_options
from seqwire.v1.compute_pb2 import Command

ROOT = Path(__file__).resolve().parents[1]

MOST_ECHOES = 1.5
MOST_COMMAND_US = 4
ROUND_TRIP_SECONDS = 0.04
LEAST_DISTANT_SHARE = 0.8
MOST_IMPORT_MS = 50


def latencies_us(calls: dict[str, Callable[[], object]]) -> dict[str, list[float]]:
    """The calls alternate in rounds of 200. The first round warms up."""
    times = {name: [] for name in calls}
    for _ in range(1 + 10):
        for name, call in calls.items():
            for _ in range(200):
                started = time.perf_counter()
                call()
                times[name].append(1e6 * (time.perf_counter() - started))
    return {name: each[200:] for name, each in times.items()}


@contextlib.contextmanager
def bare_echo() -> Iterator[Callable[[], bytes]]:
    """A round trip of 32 bytes through grpcio alone."""
    options = [*channel_options(READ_WINDOW_BYTES), ("grpc.enable_http_proxy", 0)]
    with servers.peer("echo") as peer, grpc.insecure_channel(peer.address, options) as channel:
        requests, message = queue.SimpleQueue(), bytes(range(32))
        replies = channel.stream_stream("/Bare/Echo")(iter(requests.get, None))

        def echo() -> bytes:
            requests.put(message)
            return next(replies)

        if echo() != message:
            raise SystemExit("a wrong echo, so nothing is timed")
        yield echo
        requests.put(None)


def run_latency(gpu: seqwire.Session) -> list[str]:
    a, b = gpu.tensor(np.float32([1, 2, 3, 4])), gpu.tensor(np.float32([5, 6, 7, 8]))
    m = gpu.matrix(2, 2, pitched=False)
    if (a + b).numpy().tolist() != [6, 8, 10, 12]:
        raise SystemExit("a wrong answer, so nothing is timed")
    with bare_echo() as echo:
        tiny = "`(a + b).numpy()`"
        calls = {"bare grpcio echo": echo, "`gpu.sync()`": gpu.sync, tiny: lambda: (a + b).numpy()}
        times = latencies_us(calls | {"`m.scale(1).numpy()`": lambda: m.scale(1).numpy()})

    header("A round trip, µs", "call", "median", "99th percentile", "median over the echo's")
    medians = {name: statistics.median(each) for name, each in times.items()}
    echoes = {name: median / medians["bare grpcio echo"] for name, median in medians.items()}
    for name, each in times.items():
        row(name, round(medians[name]), round(np.percentile(each, 99)), f"{echoes[name]:.2f}")
    return [f"a tiny operation: {echoes[tiny]:.2f} echoes"] * (echoes[tiny] > MOST_ECHOES)


def run_commands(gpu: seqwire.Session) -> list[str]:
    """Commands that are already encoded, so that only the plumbing and the handler count."""
    source, target = gpu.tensor(np.arange(64.0).reshape(8, 8)), gpu.zeros((8, 8), "float64")
    views = {"target": target[:4, :4]._operand(), "source": source[4:, 4:]._operand()}
    commands = {"nothing": Command(acknowledge={}), "copy between two views": Command(copy=views)}
    gpu._link.send(commands["copy between two views"])
    if not np.array_equal(target[:4, :4], source[4:, 4:]):
        raise SystemExit("a wrong copy, so nothing is timed")

    header("Pipelined commands, µs each", "command", "calling thread", "end to end", "a second")
    count, whole = 100_000, {}
    for name, command in commands.items():
        encoded, send = command.SerializeToString(), gpu._link.send_encoded
        started, used = time.perf_counter(), time.thread_time()
        for _ in range(count):
            send(encoded)
        caller = 1e6 * (time.thread_time() - used) / count
        gpu.sync()
        whole[name] = 1e6 * (time.perf_counter() - started) / count
        row(name, f"{caller:.1f}", f"{whole[name]:.1f}", f"{1e6 / whole[name]:,.0f}")
    return [f"a command: {whole['nothing']:.1f} µs"] * (whole["nothing"] > MOST_COMMAND_US)


def run_distance(gpu: seqwire.Session) -> list[str]:
    g2p = runpy.run_path(str(ROOT / "examples" / "g2p.py"))
    lexicon, _ = g2p["load_words"](None, None)
    recipe = g2p["RECIPES"][gpu.info().backend]._replace(epochs=3)
    batches = g2p["make_batches"](g2p["Model"](gpu, recipe, lexicon), lexicon, recipe)

    def train(address: str) -> tuple[float, float]:
        """The steps a second, and the last loss."""
        with seqwire.connect(address) as session, contextlib.redirect_stdout(io.StringIO()):
            session.seed(0)
            model = g2p["Model"](session, recipe, lexicon)
            session.sync()
            started = time.perf_counter()
            loss = g2p["train"](model, batches, recipe)
            return len(batches) / (time.perf_counter() - started), loss

    address = gpu._link.address
    train(address)  # Compiles the kernels.
    with servers.started(ROOT / "tests/helpers/proxy.py", address, ROUND_TRIP_SECONDS) as proxy:
        (near, near_loss), (far, far_loss) = train(address), train(proxy.address)
    if near_loss != far_loss:
        raise SystemExit(f"the last loss is {near_loss} on loopback, but {far_loss} by the proxy")
    header(f"g2p, steps a second over {len(batches)}", "loopback", "40 ms round trip", "share")
    row(round(near), round(far), f"{far / near:.0%}")
    return [f"g2p at a distance: {far / near:.0%}"] * (far < LEAST_DISTANT_SHARE * near)


def run_import(_: seqwire.Session) -> list[str]:
    script = (
        "from time import perf_counter as now; start = now(); import grpc, numpy; first = now(); "
        "import seqwire; second = now(); from seqwire import *; print(start, first, second, now())"
    )
    with tempfile.TemporaryDirectory() as cache:  # The first run compiles, as installing would.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        runs = [subprocess.check_output([sys.executable, "-c", script], env=env) for _ in range(10)]
    clocks = np.array([run.split() for run in runs[1:]], float)
    theirs, ours, rest = 1e3 * np.median(np.diff(clocks), axis=0)
    header("Importing, ms", "grpc and numpy", "then seqwire", "then every name in it")
    row(round(theirs), round(ours), round(rest))
    return [f"the import: {ours:.0f} ms"] * bool(ours >= MOST_IMPORT_MS)
