"""What clients cost each other, and what they leave behind."""

import asyncio
import contextlib
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import torch
from grpc_health.v1 import health_pb2, health_pb2_grpc

import seqwire
import servers
from harness import header, row
from hogs import HOGS
from seqwire._shared.wire import SERVICE
from seqwire.v1.compute_pb2 import SessionRequest, SessionResponse

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))

from helpers.crowd import kill_clients  # noqa: E402
from helpers.wire import get_info  # noqa: E402

MOST_LIGHT_MS = 10
MOST_BESIDE_A_HOG_MS = {"cuda": 20, "cpu": 300}
HOG_SECONDS, GRACE_SECONDS = {"cuda": 5, "cpu": 10}, 2
MOST_HEALTH_MS = 1000
MOST_GROWTH = {"device, MiB": 0, "host, MiB": 32, "threads": 0}
SETTLE_SECONDS = 3  # The lease, and the server's rest before it gives memory back.


def light_client(gpu: seqwire.Session) -> Callable[[float], list[float]]:
    """What times tiny round trips for some seconds, in milliseconds."""
    a, b = gpu.tensor(np.float32([1, 2, 3, 4])), gpu.tensor(np.float32([5, 6, 7, 8]))

    def light_ms(seconds: float) -> list[float]:
        times, end = [], time.perf_counter() + seconds
        while (started := time.perf_counter()) < end:
            if (a + b).numpy().tolist() != [6, 8, 10, 12]:
                raise SystemExit("a wrong answer, so nothing is timed")
            times.append(1e3 * (time.perf_counter() - started))
            time.sleep(0.002)
        return times

    return light_ms


@contextlib.contextmanager
def hog(address: str, name: str) -> Iterator[subprocess.Popen]:
    """From the start of its first round."""
    command = [sys.executable, HERE / "hogs.py", address, name]
    with subprocess.Popen(command, 0, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            if not process.stdout.readline():
                raise SystemExit(f"this has failed: {' '.join(map(str, command))}")
            yield process
        finally:
            process.kill()


def run_hogs(gpu: seqwire.Session) -> list[str]:
    """Each has a server of its own, so that none is left over from the last."""
    backend, missed = gpu.info().backend, []
    columns = "a round alone, s", "light median, ms", "99th percentile", "Ctrl-C to freed, s"
    header("A light client beside a hog", "hog", *columns, "SIGTERM to exit, s")
    options = "--listen", "127.0.0.1:0", "--backend", backend, "--grace", GRACE_SECONDS
    for name in HOGS:
        with servers.started("-m", "seqwire_server", "serve", *options) as server:
            with hog(server.address, name) as heavy:
                for _ in range(5 * (backend == "cuda")):  # It compiles, and captures.
                    heavy.stdout.readline()
                alone = seconds_for(heavy.stdout.readline)
                with seqwire.connect(server.address, timeout=60) as light:
                    light_ms = light_client(light)
                    light_ms(0.1)
                    median, p99 = np.percentile(light_ms(HOG_SECONDS[backend]), [50, 99])
                    if heavy.poll() is not None:
                        raise SystemExit(f"the hog {name} has failed")
                    heavy.send_signal(signal.SIGINT)
                    freed = seconds_for(wait_until_alone, light)
            with hog(server.address, name):
                time.sleep(0.5)
                os.kill(server.pid, signal.SIGTERM)
                stop = seconds_for(os.waitid, os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)
        row(name, f"{alone:.2f}", f"{median:.1f}", f"{p99:.1f}", f"{freed:.2f}", f"{stop:.2f}")
        missed += [f"beside {name}: {p99:.0f} ms"] * bool(p99 >= MOST_BESIDE_A_HOG_MS[backend])
        missed += [f"{name} went on for {freed:.1f} s after Ctrl-C"] * (freed >= 1)
        missed += [f"{name} held the server for {stop:.1f} s"] * (stop >= GRACE_SECONDS + 1)
    return missed


def seconds_for(function: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def wait_until_alone(gpu: seqwire.Session) -> None:
    """Until no other session holds memory, and the device has finished what they had queued."""
    while (info := gpu.info()).server_bytes > info.session_bytes:
        time.sleep(0.01)
    gpu.sync()


def run_weights(gpu: seqwire.Session) -> list[str]:
    """Each session repeats the same products, so their number measures its time from outside."""
    backend, missed = gpu.info().backend, []
    side, seconds = 2048 if backend == "cuda" else 384, HOG_SECONDS[backend]

    def products(address: str, token: str, start: float) -> int:
        with seqwire.connect(address, token=token, timeout=60) as session:
            a, queued, count = session.zeros((side, side)), deque(), 0
            while (now := time.perf_counter()) < start + seconds:
                count += now > start
                queued.append([a @ a for _ in range(10)][-1][0, 0].fetch())
                if len(queued) > 4:
                    queued.popleft().result()
            return count

    def device_seconds(address: str, token: str) -> np.ndarray:
        used = {each.name: each.device_seconds for each in get_info(address, token).activity.people}
        return np.array([used["one"], used["two"]])

    header("Weights 1 and 2", "sessions of each", "products", "their ratio", "that of device time")
    with tempfile.NamedTemporaryFile("w") as file:
        one, two = secrets.token_hex(16), secrets.token_hex(16)
        print(f"{one} name=one\n{two} name=two weight=2", file=file, flush=True)
        options = "--listen", "127.0.0.1:0", "--backend", backend, "--tokens", file.name
        with servers.started("-m", "seqwire_server", "serve", *options) as server:
            for few, many in (1, 1), (8, 1), (1, 8):
                tokens, start = [one] * few + [two] * many, time.perf_counter() + 3
                with ThreadPoolExecutor(len(tokens)) as pool:
                    counts = pool.map(partial(products, server.address, start=start), tokens)
                    time.sleep(start - time.perf_counter())
                    before = device_seconds(server.address, one)
                    time.sleep(seconds - 0.1)
                    used, counts = device_seconds(server.address, one) - before, [*counts]
                first, second = 10 * sum(counts[:few]), 10 * sum(counts[few:])
                ratios = (f"{each:.2f}" for each in (second / first, used[1] / used[0]))
                row(f"{few} and {many}", f"{first} and {second}", *ratios)
                if abs(second / first / 2 - 1) > 0.1:
                    missed.append(f"{few} and {many} sessions: 1 to {second / first:.2f}")
    return missed


def run_neighbours(gpu: seqwire.Session) -> list[str]:
    light_ms = light_client(gpu)
    alone = light_ms(1)
    command = [sys.executable, HERE / "trainer.py", gpu._link.address]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as trainer:

        def steps() -> int:
            trainer.stdin.write(b"\n")
            return int(trainer.stdout.readline())

        while steps() < 100:  # From the light client's first call on, the two compete.
            light_ms(0.1)
        before, beside = steps(), light_ms(5)
        shared_rate = (steps() - before) / 5
        time.sleep(5.5)  # Until they no longer do.
        before = steps()
        time.sleep(1.5)
        own_rate = (steps() - before) / 1.5

    header("A light client and a trainer", "", "median, ms", "99th percentile", "steps a second")
    for name, times, rate in [("each alone", alone, own_rate), ("together", beside, shared_rate)]:
        row(name, *(f"{each:.1f}" for each in np.percentile(times, [50, 99])), round(rate))
    p99 = np.percentile(beside, 99)
    return [f"a light client's 99th percentile: {p99:.1f} ms"] * bool(p99 >= MOST_LIGHT_MS)


async def health_ms(address: str, sessions: int) -> dict[str, list[float]]:
    """Bare streams, since so many clients' threads in one process would slow the check itself."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    opened, working = asyncio.Barrier(sessions + 1), asyncio.Event()

    async def client() -> None:
        async with grpc.aio.insecure_channel(address, options) as channel:
            call = channel.stream_stream(f"/{SERVICE}/Session", SessionRequest.SerializeToString)()
            await call.write(SessionRequest(hello={"revision": 1}))
            await call.read()
            await opened.wait()
            await working.wait()
            for number in range(1, 11):
                work = [{"zeros": {"result": number, "shape": [1000]}}, {"sync": {}}]
                await call.write(SessionRequest(batch_number=number, commands=work))
                if not SessionResponse.FromString(await call.read()).replies[0].HasField("synced"):
                    raise SystemExit("a wrong answer, so nothing is timed")

    async def check() -> float:
        started = time.perf_counter()
        async with grpc.aio.insecure_channel(address, options) as channel:
            await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        return 1e3 * (time.perf_counter() - started)

    clients = asyncio.gather(*(client() for _ in range(sessions)))
    await opened.wait()
    times = {"at rest": [await check() for _ in range(20)], "all at work": []}
    working.set()
    while not clients.done():
        times["all at work"].append(await check())
    await clients
    return times


def run_crowd(gpu: seqwire.Session) -> list[str]:
    header("A health check on a new connection, ms", "512 sessions", "median", "slowest")
    missed = []
    for name, times in asyncio.run(health_ms(gpu._link.address, 512)).items():
        row(name, f"{np.median(times):.1f}", f"{max(times):.1f}")
        missed += [f"health, {name}: {max(times):.0f} ms"] * (max(times) >= MOST_HEALTH_MS)
    return missed


def run_leaks(gpu: seqwire.Session) -> list[str]:
    backend = gpu.info().backend
    options = "--listen", "127.0.0.1:0", "--backend", backend, "--lease", 1
    with servers.started("-m", "seqwire_server", "serve", *options) as server:

        def usage() -> tuple[int, int, int]:
            time.sleep(SETTLE_SECONDS)
            free, total = torch.cuda.mem_get_info() if backend == "cuda" else (0, 0)
            status = Path(f"/proc/{server.pid}/status").read_text()
            host, threads = (
                int(re.search(rf"{n}:\s*(\d+)", status)[1]) for n in ("RSS", "Threads")
            )
            return (total - free) >> 20, host >> 10, threads

        def abuse(rounds: int, oversized: int) -> None:
            for _ in range(rounds):
                kill_clients(server.address, processes=10, clients=25)
            with seqwire.connect(server.address, timeout=60) as session:
                for _ in range(oversized):
                    with contextlib.suppress(seqwire.OutOfMemoryError):
                        session.zeros(2**44)[0].item()
                        raise SystemExit("an oversized request was granted")

        abuse(1, 1)  # Loads the kernels, and fills what is kept for good.
        before = usage()
        abuse(4, 100)
        after = usage()
    header("A server's baseline", "", *MOST_GROWTH)
    row("before", *before)
    row("after 1,000 killed clients and 100 oversized requests", *after)
    growth = dict(zip(MOST_GROWTH, np.subtract(after, before), strict=True))
    return [f"{name}: {more} more" for name, more in growth.items() if more > MOST_GROWTH[name]]
