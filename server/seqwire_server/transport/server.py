"""Starting and stopping the server."""

import asyncio
import contextlib
import ctypes
import logging
import platform
import signal
from collections.abc import Callable

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from seqwire._wire import (
    MAX_MESSAGE_BYTES,
    SERVICE,
    UPLOAD_WINDOW_BYTES,
    channel_options,
    keep_chunks_on_the_heap,
)
from seqwire_server.sessions import DeviceThread, Executor
from seqwire_server.transport.address import bind
from seqwire_server.transport.metrics import Counts, serve_metrics
from seqwire_server.transport.options import Options
from seqwire_server.transport.security import TokenCheck, check_exposure, tls_credentials
from seqwire_server.transport.service import Compute

log = logging.getLogger(__name__)

GRACE_SECONDS = 1.0  # For open calls, once the server is asked to stop.

_M_ARENA_MAX = -8  # From glibc's malloc.h.
_OPTIONS = (
    *channel_options(UPLOAD_WINDOW_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # A second server on the port must fail, not take half the clients.
)


def serve(options: Options, on_ready: Callable[[str], None], lifeline: int | None = None) -> None:
    """Serve on this thread until SIGINT or SIGTERM, or until the file `lifeline` closes."""
    check_exposure(options)
    counts, tls = Counts(), tls_credentials(options)
    guards = [TokenCheck(options.tokens, counts)] if options.tokens else []
    keep_chunks_on_the_heap()
    _share_heaps()
    thread, stop = DeviceThread(), asyncio.Event()
    with contextlib.closing(thread.loop) as loop:
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
        if lifeline is not None:
            loop.add_reader(lifeline, stop.set)
        executor = Executor(thread, options.backend, options.device)
        if options.metrics:
            serve_metrics(options.metrics, counts, executor.info)
        thread.run(_serve(executor, options, tls, guards, on_ready, stop))


def _share_heaps() -> None:
    """glibc would give each of gRPC's threads a heap, and each would grow to hold a window."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


async def _serve(
    executor: Executor,
    options: Options,
    tls: grpc.ServerCredentials | None,
    guards: list[TokenCheck],
    on_ready: Callable[[str], None],
    stop: asyncio.Event,
) -> None:
    server = grpc.aio.server(
        handlers=[Compute(executor).handler()], interceptors=guards, options=_OPTIONS
    )
    checker = health.aio.HealthServicer()
    await checker.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    reflection.enable_server_reflection(
        [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    address = bind(server, options.listen, tls)
    await server.start()
    info = executor.info()
    log.info("seqwire %s, backend %s, device %s", info.version, info.backend, info.device)
    on_ready(address)

    await stop.wait()
    await checker.enter_graceful_shutdown()
    await server.stop(options.grace)
    # That returns before the calls it cancelled have closed their sessions on the executor.
    if unfinished := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(unfinished, timeout=GRACE_SECONDS)
