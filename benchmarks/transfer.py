"""Large tensors to the device and back, beside Arrow Flight between two processes' memory."""

import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import seqwire
import servers
from harness import header, row

GIB, MIB = 2**30, 2**20
LEAST_SHARE = 0.7  # Of Flight's rate.
MOST_EXTRA_MIB = 128
ROUNDS = 5


def distinct_words(size: int) -> np.ndarray:
    words = np.arange(size // 8, dtype=np.int64)
    words *= 0x1E3779B97F4A7C15
    return words


def require_intact(name: str, got: np.ndarray, sent: np.ndarray) -> None:
    if not np.array_equal(got.view(np.int64), sent):
        raise SystemExit(f"{name} changed the bytes, so nothing is timed")


class Peak:
    """How far a process's resident memory has risen since this was made."""

    def __init__(self, pid: int | str) -> None:
        self._folder = Path("/proc", str(pid))
        (self._folder / "clear_refs").write_text("5")  # Forgets the earlier peak.
        self._before = self._peak()

    def mib(self) -> float:
        return self._peak() - self._before

    def _peak(self) -> float:
        return int(re.search(r"VmHWM:\s*(\d+)", (self._folder / "status").read_text())[1]) / 1024


class Flight:
    def __init__(self, address: str) -> None:
        from pyarrow import flight

        self._api = flight
        self._client = flight.connect(
            f"grpc://{address}", generic_options=[("grpc.enable_http_proxy", 0)]
        )
        self._array = np.empty(GIB, np.uint8)

    def put(self, words: np.ndarray) -> None:
        table = servers.as_table(words.view(np.uint8))
        descriptor = self._api.FlightDescriptor.for_command(str(words.nbytes))
        with self._client.do_put(descriptor, table.schema)[0] as writer:
            writer.write_table(table)

    def get(self, *, fresh: bool) -> np.ndarray:
        array = np.empty(GIB, np.uint8) if fresh else self._array
        return servers.drain(self._client.do_get(self._api.Ticket(b"")), array)


def rates(*moves: Callable[[], object]) -> list[float]:
    """GB/s. The methods alternate."""
    seconds = [[] for _ in moves]
    for _ in range(ROUNDS):
        for move, times in zip(moves, seconds, strict=True):
            started = time.perf_counter()
            result = move()
            times.append(time.perf_counter() - started)
            del result
    return [GIB / statistics.median(times) / 1e9 for times in seconds]


def run(shared: seqwire.Session) -> list[str]:
    """It has a server of its own, whose memory no earlier work has grown."""
    serve = "-m", "seqwire_server", "serve", "--listen", "127.0.0.1:0", "--backend"
    words, missed = distinct_words(GIB), []
    with (
        servers.started(*serve, shared.info().backend) as server,
        servers.peer("flight") as peer,
        seqwire.connect(server.address) as gpu,
    ):

        def upload() -> seqwire.Tensor:
            tensor = gpu.tensor(words)
            gpu.sync()
            return tensor

        here, there = Peak("self"), Peak(server.pid)
        tensor = upload()
        extra_up = here.mib(), there.mib()
        back = tensor.numpy()
        extra_down = here.mib() - GIB / MIB, there.mib()
        require_intact("seqwire", back, words)
        del back
        flight = Flight(peer.address)
        flight.put(words)
        require_intact("Flight", flight.get(fresh=False), words)

        up = rates(upload, lambda: flight.put(words))
        *down, fresh = rates(
            tensor.numpy, lambda: flight.get(fresh=False), lambda: flight.get(fresh=True)
        )

    columns = "seqwire, GB/s", "Arrow Flight", "share", "client, extra MiB", "server"
    header("1 GiB over one connection", "direction", *columns)
    for name, (ours, theirs), extra in [("up", up, extra_up), ("down", down, extra_down)]:
        row(name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.0%}", *map(round, extra))
        if ours < LEAST_SHARE * theirs:
            missed.append(f"1 GiB {name}: {ours / theirs:.0%} of Flight's rate")
        if max(extra) >= MOST_EXTRA_MIB:
            missed.append(f"1 GiB {name}: {max(extra):.0f} MiB of extra host memory")
    print(f"\nFlight down into a new array, as seqwire's is: {fresh:.2f} GB/s")
    return missed


def run_huge(gpu: seqwire.Session) -> list[str]:
    words = distinct_words(5 * GIB)
    require_intact("seqwire", gpu.tensor(words).numpy(), words)
    print("\n5 GiB went to the device and came back intact")
    return []
