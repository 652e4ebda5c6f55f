"""Starting and stopping the server."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import threading
from collections.abc import Callable

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from seqwire._shared.wire import MAX_MESSAGE_BYTES, SERVICE, channel_options
from seqwire.errors import SessionLostError
from seqwire.v1.compute_pb2 import Limits
from seqwire_server.sessions import DeviceThread, Executor
from seqwire_server.sessions.heap import keep_chunks_on_the_heap, share_heaps
from seqwire_server.sessions.loading import load_model, read_model
from seqwire_server.transport.address import bind
from seqwire_server.transport.metrics import Counts, serve_metrics
from seqwire_server.transport.options import Options
from seqwire_server.transport.people import People
from seqwire_server.transport.registry import SessionRegistry
from seqwire_server.transport.security import TokenCheck, check_exposure, tls_credentials
from seqwire_server.transport.service import Compute

log = logging.getLogger(__name__)

FAREWELL_SECONDS = 0.5  # For the last statuses to reach their clients.
EXIT_SECONDS = 0.75  # From the end of the grace period, whatever the device is busy with.
SPARE_CALLS = 4096

_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # A second server on the port must fail, not take half the clients.
)


def serve(
    options: Options,
    on_ready: Callable[[str], None],
    lifeline: int | None = None,
    clean_up: Callable[[], None] = lambda: None,
) -> None:
    """Serve on this thread until SIGINT or SIGTERM, or until the file `lifeline` closes.

    The process must then exit. If it is slow to, it is ended, after `clean_up`.
    Raises a `SeqwireError` if the server cannot start, or once its device has failed.
    """
    keep_chunks_on_the_heap()
    share_heaps()
    _allow_connections(options.max_sessions + options.max_streams * bool(options.models))
    thread = DeviceThread()
    with contextlib.closing(thread.loop) as loop:
        server = _Server(options, thread)
        loop.add_signal_handler(signal.SIGTERM, server.drain)
        loop.add_signal_handler(signal.SIGINT, server.stop)
        if lifeline is not None:
            loop.add_reader(lifeline, server.stop)
        thread.run(server.run(on_ready, clean_up))


def _exit_soon(status: int, clean_up: Callable[[], None]) -> None:
    """Python would wait for a call into NumPy or CUDA, and for a compiler's threads."""

    def end_process() -> None:
        try:
            log.warning("work that could not be interrupted is abandoned")
            clean_up()
        finally:
            os._exit(status)

    timer = threading.Timer(EXIT_SECONDS, end_process)
    timer.daemon = True
    timer.start()


def _allow_connections(count: int) -> None:
    """Each takes a file descriptor, and a server without any cannot even answer a health check."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + SPARE_CALLS
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    if allowed < count + 100:
        log.warning(
            "too few file descriptors for the limits", extra={"files": hard, "calls": count}
        )


class _Server:
    def __init__(self, options: Options, thread: DeviceThread) -> None:
        check_exposure(options)
        self._options, self._counts, self._tls = options, Counts(), tls_credentials(options)
        self._people = People(options.tokens)
        self._guards = [TokenCheck(self._people, self._counts)] if options.tokens else []
        limits = Limits(
            memory_bytes=options.memory,
            session_memory_bytes=options.session_memory,
            max_sessions=options.max_sessions,
            max_streams=options.max_streams,
            lease_seconds=options.lease,
        )
        models = {name: read_model(path) for name, path in options.models.items()}
        self._executor = Executor(thread, options.backend, options.device, limits)
        max_batch = options.max_batch or options.max_streams
        for name, model in models.items():
            load_model(self._executor, name, model, options.dtype, max_batch)
        self._people.start(self._executor)
        self._registry = SessionRegistry(self._executor, self._people, self._counts)
        self._health = health.aio.HealthServicer()
        self._asked = thread.loop.create_future()  # To stop.
        self._hurried = thread.loop.create_future()  # To stop now.

    def drain(self) -> None:
        if self._asked.done():
            self.stop()
        else:
            self._asked.set_result(None)

    def stop(self) -> None:
        for future in (self._asked, self._hurried):
            if not future.done():
                future.set_result(None)

    async def run(self, on_ready: Callable[[str], None], clean_up: Callable[[], None]) -> None:
        server, address = await self._start()
        on_ready(address)
        reloading = asyncio.create_task(self._people.watch())
        fault = asyncio.create_task(self._executor.turns.watch())
        await asyncio.wait([self._asked, fault], return_when=asyncio.FIRST_COMPLETED)

        self._counts.serving = False
        await self._health.enter_graceful_shutdown()
        log.info("stopping", extra={"sessions": self._counts.sessions})
        empty = asyncio.create_task(self._registry.wait_until_empty())
        ends = [empty, self._hurried, fault]
        await asyncio.wait(ends, timeout=self._options.grace, return_when=asyncio.FIRST_COMPLETED)

        error = fault.exception() if fault.done() else None
        if error:
            log.critical("%s", error)
        _exit_soon(int(bool(error)), clean_up)
        reloading.cancel()
        fault.cancel()
        empty.cancel()
        self._registry.end_all(SessionLostError(str(error or "the server was stopped")))
        await server.stop(FAREWELL_SECONDS)
        # That returns before the calls that it cancelled have finished.
        if unfinished := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(unfinished, timeout=FAREWELL_SECONDS)
        if error:
            raise error

    async def _start(self) -> tuple[grpc.aio.Server, str]:
        # Beyond this many calls that wait to be accepted, gRPC cancels them unheard.
        crowd = self._options.max_sessions + self._options.max_streams + SPARE_CALLS
        pending = [
            (f"grpc.server.max_pending_requests{kind}", crowd) for kind in ("", "_hard_limit")
        ]
        server = grpc.aio.server(
            handlers=[
                Compute(self._executor, self._registry, self._people, self._counts).handler()
            ],
            interceptors=self._guards,
            options=[*channel_options(self._registry.backlog.window_bytes), *_OPTIONS, *pending],
        )
        await self._health.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection.enable_server_reflection(
            [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server
        )
        if self._options.metrics:
            serve_metrics(self._options.metrics, self._counts, self._executor, self._people)
        address = bind(server, self._options.listen, self._tls)
        self._counts.serving = True
        await server.start()
        info = self._executor.info()
        about: dict[str, object] = {
            "version": info.version,
            "backend": info.backend,
            "device": info.device,
        }
        about |= {"memory_limit_bytes": info.limits.memory_bytes}
        log.info("serving", extra={"address": address, **about})
        return server, address
