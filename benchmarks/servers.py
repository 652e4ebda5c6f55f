"""Servers in processes of their own. As a program, it is the peer that its argument names."""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import grpc
import numpy as np

from seqwire._shared.wire import UPLOAD_WINDOW_BYTES, channel_options
from seqwire_cli.main import main
from seqwire_server.sessions.heap import keep_chunks_on_the_heap
from seqwire_server.sessions.session import Session

BATCH_BYTES = 1 << 20


class Server(NamedTuple):
    address: str
    pid: int


@contextlib.contextmanager
def started(*arguments: object, env: dict[str, str] | None = None) -> Iterator[Server]:
    """Run Python with those arguments, until it has printed "listening on ADDRESS"."""
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, **pipes) as process:
        try:
            yield Server(process.stdout.readline().split()[-1].decode(), process.pid)
        finally:
            process.terminate()


@contextlib.contextmanager
def of_version(version: str) -> Iterator[dict[str, str]]:
    """An environment that imports that release or commit, from git or from $SEQWIRE_RELEASES."""
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    from release.history import importing, source_of

    with tempfile.TemporaryDirectory() as folder:
        yield os.environ | importing(source_of(version, Path(folder)))


def peer(name: str) -> contextlib.AbstractContextManager[Server]:
    return started(__file__, name)


@contextlib.contextmanager
def timed() -> Iterator[tuple[str, Callable[[], float]]]:
    """A seqwire server's address, and what reads the seconds that it has spent on commands."""
    with tempfile.NamedTemporaryFile() as file:
        total = np.memmap(file.name, float, "w+", shape=1)
        with started(__file__, "timed", file.name) as server:
            yield server.address, total.item


@contextlib.contextmanager
def watched() -> Iterator[tuple[str, Callable[[Callable[[], object]], list[float]]]]:
    """A seqwire server's address, and what gives its peak bytes of GPU memory during some work:
    those in use, and those in its pool."""
    with tempfile.NamedTemporaryFile() as file:
        shared = np.memmap(file.name, float, "w+", shape=3)  # The first turns the watch on.

        def watch(work: Callable[[], object]) -> list[float]:
            shared[:] = 1, 0, 0
            work()
            shared[0] = 0
            return shared[1:].tolist()

        with started(__file__, "watched", file.name) as server:
            yield server.address, watch


def serve_timed() -> None:
    total, advance = np.asarray(np.memmap(sys.argv[2], float, "r+")), Session.advance

    def timed_advance(*arguments):
        started = time.perf_counter()
        result = advance(*arguments)
        total[0] += time.perf_counter() - started
        return result

    Session.advance = timed_advance
    serve()


def serve_watched() -> None:
    import cupy

    shared, pool = memoryview(np.memmap(sys.argv[2], float, "r+")), cupy.get_default_memory_pool()

    def allocate(size_bytes: int):
        memory = pool.malloc(size_bytes)
        if shared[0]:
            shared[1], shared[2] = max(shared[1], pool.used_bytes()), pool.total_bytes()
        return memory

    cupy.cuda.set_allocator(allocate)
    serve()


def serve() -> None:
    sys.argv[1:] = "serve", "--listen", "127.0.0.1:0"
    main()


async def echo() -> None:
    """A stream that sends each message back, unparsed."""

    async def reflect(messages, context):
        async for message in messages:
            await context.write(message)

    methods = {"Echo": grpc.stream_stream_rpc_method_handler(reflect)}
    service = grpc.method_handlers_generic_handler("Bare", methods)
    server = grpc.aio.server(handlers=[service], options=channel_options(UPLOAD_WINDOW_BYTES))
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"listening on 127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


def as_table(array: np.ndarray):
    """Bytes as Arrow's record batches, without a copy."""
    import pyarrow

    batches = pyarrow.table({"x": array}).to_batches(BATCH_BYTES)
    return pyarrow.Table.from_batches(batches)


def drain(reader, array: np.ndarray) -> np.ndarray:
    position = 0
    for chunk in reader:
        piece = chunk.data.column(0).to_numpy()
        array[position : position + len(piece)] = piece
        position += len(piece)
    return array


def flight() -> None:
    """Arrow Flight, holding one array in host memory, which it reuses."""
    from pyarrow import flight

    class Store(flight.FlightServerBase):
        array = np.empty(0, np.uint8)

        def do_put(self, context, descriptor, reader, writer):
            if len(self.array) != (size := int(descriptor.command)):
                self.array = np.empty(size, np.uint8)
            drain(reader, self.array)

        def do_get(self, context, ticket):
            return flight.RecordBatchStream(as_table(self.array))

    server = Store("grpc://127.0.0.1:0")
    print(f"listening on 127.0.0.1:{server.port}", flush=True)
    server.wait()


if __name__ == "__main__":
    keep_chunks_on_the_heap()  # As seqwire's server does.
    peers = {"echo": lambda: asyncio.run(echo()), "flight": flight}
    (peers | {"timed": serve_timed, "watched": serve_watched})[sys.argv[1]]()
