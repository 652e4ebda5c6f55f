"""Servers in processes of their own. As a program, it is the peer that its argument names."""

import asyncio
import contextlib
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

import grpc
import numpy as np

from seqwire._shared.wire import UPLOAD_WINDOW_BYTES, channel_options
from seqwire_server.sessions.heap import keep_chunks_on_the_heap

BATCH_BYTES = 1 << 20


class Server(NamedTuple):
    address: str
    pid: int


@contextlib.contextmanager
def started(*arguments: object) -> Iterator[Server]:
    """Run Python with those arguments, until it has printed "listening on ADDRESS"."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Server(process.stdout.readline().split()[-1].decode(), process.pid)
        finally:
            process.terminate()


def peer(name: str) -> contextlib.AbstractContextManager[Server]:
    return started(__file__, name)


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
    {"echo": lambda: asyncio.run(echo()), "flight": flight}[sys.argv[1]]()
