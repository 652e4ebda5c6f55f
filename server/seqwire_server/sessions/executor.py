"""The backend, and the sessions' turns on it."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NoReturn

from seqwire import __version__
from seqwire._shared.checks import MAX_RANK
from seqwire._shared.receipts import MAX_QUEUED_BYTES, MAX_QUEUED_MESSAGES
from seqwire._shared.wire import MAX_BATCH_COMMANDS, MAX_MESSAGE_BYTES, REVISION
from seqwire.v1.compute_pb2 import Limits, ServerInfo
from seqwire.v1.recognize_pb2 import ModelInfo
from seqwire_server.backends import Backend, host, open_backend
from seqwire_server.backends.recognizer import MAX_BATCH_FRAMES, Network, Recognizer
from seqwire_server.commands import Answer
from seqwire_server.model_names import find_model
from seqwire_server.objects.handles import MAX_HANDLES, Handles
from seqwire_server.objects.memory import MAX_PROGRAM_BYTES, Account
from seqwire_server.objects.scope import Scope
from seqwire_server.onnx import Model
from seqwire_server.sessions.heap import trim_heaps
from seqwire_server.sessions.jobs import Job, JobRunner
from seqwire_server.sessions.person import Person, present_person
from seqwire_server.sessions.polling import until
from seqwire_server.sessions.scheduler import Payers, Scheduler
from seqwire_server.sessions.selftest import self_test
from seqwire_server.sessions.session import Session
from seqwire_server.sessions.streams import Batcher, LiveOnDevice
from seqwire_server.sessions.thread import DeviceThread
from seqwire_server.sessions.transcription import OnDevice, Transcriber

log = logging.getLogger(__name__)

TURN_SECONDS = 0.002  # After this long, replies go out and the next session in line has its turn.

SLICE_SECONDS = 0.01  # After this long, a turn ends even within an operation.

# A turn can queue far more work on a GPU than its own length. So they are short in competition.
SHARED_TURN_SECONDS = 0.0003
SHARED_SLICE_SECONDS = 0.002
COMPETING_SECONDS = 5.0  # A session competes for so long after its last turn.

PROGRAM_SHARE = 8  # All programs together may take one part in so many of the host's memory.

WATCH_SECONDS = 0.25
TIDY_SECONDS = 1.0  # After so long at rest, what closed sessions held goes back to the system.

Turn = asyncio.Future[tuple[list[Answer], bool]]


class Executor:
    """Opens and tests the backend, and runs sessions on it. Make it on the device's thread.

    Args:
        chosen: the limits that are the operator's to set. A quota of 0 is the default.
    """

    def __init__(self, thread: DeviceThread, backend: str, device: int, chosen: Limits) -> None:
        self._thread = thread
        self._backend = open_backend(backend, device)
        self._limits = _all_limits(chosen, self._backend)
        self.models: dict[str, Batcher] = {}
        self.graphs: dict[str, Model] = {}  # What sessions can run by name.
        self.transcribers: dict[str, Transcriber] = {}  # Those of `models` too.
        self._memory = self._payer = Account("the server", self._limits.memory_bytes)
        self._memory.program_limit_bytes = host.available_bytes() // PROGRAM_SHARE
        self_test(self._backend, self.info)
        self._backend.primitives.require = lambda size_bytes: self._payer.require(size_bytes)
        if self._backend.name == "cpu":
            host.refuse_beyond_the_container()
        self._is_metered = False
        if self._limits.session_memory_bytes < self._backend.memory_bytes:
            self._meter()
        gc.freeze()  # Collections need not walk the libraries that are loaded by now.
        # With Python's 700, requests in flight set off collections that take 12% of the server's
        # time at 1,000 live streams, some for 50 ms. With this they take 1%.
        gc.set_threshold(20_000)
        self._competitors: dict[object, float] = {}  # When each had its last turn.
        self._last_work = 0.0
        self._untidy = False
        self._scheduler, self._runner = Scheduler(thread, self._backend), JobRunner(self._backend)
        self._paused: dict[Session, Job[tuple[list[Answer], bool]]] = {}
        # For single calls without a token. As a new person each, they would always go first.
        self.anonymous = Person("", self._memory)
        self._memory.reclaim = self._release_graphs
        self._backend.when_full(self._release_graphs)

    def info(self) -> ServerInfo:
        return ServerInfo(
            revision=REVISION,
            version=__version__,
            backend=self._backend.name,
            device=self._backend.device,
            server_bytes=self._memory.used_bytes,
            limits=self._limits,
            models=[model.info for model in self.transcribers.values()],
            graphs=[model.info(name) for name, model in self.graphs.items()],
        )

    def serve(self, name: str, network: Network, max_batch: int) -> None:
        """Load a model, set its memory aside, and compile its kernels before any caller waits."""
        slots = self._limits.max_streams
        # Its own account, which is not the server's: `charge` has counted all that it allocates.
        payer = self._payer = Account(f"the model {name}", self._backend.memory_bytes)
        # The graphs' memory stands beside that of a batch that has none yet.
        size_bytes = network.size_bytes(slots, MAX_BATCH_FRAMES * (1 + self._backend.has_graphs))
        charge = self._memory.allocate(size_bytes), self._memory.charge(size_bytes)
        recognizer = Recognizer(self._backend, network, slots)
        recognizer.warm_up(min(max_batch, slots))
        width, classes = network.rnn.input_size, network.head.out_features
        info = ModelInfo(name=name, input_size=width, classes=classes, blank=network.blank)
        self.models[name] = Batcher(info, recognizer, self._first(payer, charge), max_batch)

    def open_scope(self, model: str) -> Scope:
        """For loading a model that all callers share. What is allocated next counts against it."""
        self._payer = Account(f"the model {model}", self._limits.memory_bytes, self._memory)
        return Scope(self._backend, Handles(), self._payer)

    def turns(self, payer: Account) -> OnDevice:
        """What runs a model's jobs. Their time counts for the model if no caller has a name."""
        nobody = Person("", payer)

        def on_device(
            function: Callable[[], Any],
            callers: Payers | None = None,
            is_wanted: Callable[[], bool] = lambda: True,
        ) -> asyncio.Task[Any]:
            payers = callers or {present_person.get() or nobody: 1}
            return asyncio.create_task(self._run(Job(function), payer, payers, is_wanted))

        return on_device

    def open_person(self) -> Person:
        person = Person("", Account("", self._limits.memory_bytes, self._memory))
        person.memory.reclaim = partial(self._release_graphs, person)
        return person

    def limit_memory(self, person: Person, size_bytes: int) -> None:
        person.memory.limit_bytes = min(size_bytes, self._limits.memory_bytes)
        part = person.memory.limit_bytes / self._limits.memory_bytes
        programs = int(part * self._memory.program_limit_bytes)
        person.memory.program_limit_bytes = max(programs, MAX_PROGRAM_BYTES)
        if size_bytes < self._backend.memory_bytes and not self._is_metered:
            self._thread.submit(self._meter)

    def open_account(self, owner: str, person: Person | None = None) -> Account:
        """With a session's quota."""
        parent = person.memory if person else self._memory
        return Account(owner, self._limits.session_memory_bytes, parent)

    def open_session(self, person: Person | None = None) -> Session:
        account = self.open_account("this session", person)
        session = Session(self._backend, account, self.info, partial(find_model, self.graphs))
        session.person = person or session.person
        return session

    def close_session(self, session: Session) -> asyncio.Future[None]:
        """Cancel its work and free what it holds, even if nobody waits for that."""
        return self._thread.submit(lambda: self._close(session))

    def take_turn(self, session: Session) -> Turn:
        """Advance a batch. Return answers, which fit one message, and whether it is done."""
        if (job := self._paused.get(session)) and job.awaited:
            return asyncio.create_task(self._take_turn_after(job.awaited, session))
        if self._scheduler.is_shared or session.person.name or job:
            return self._scheduler.submit(partial(self._turn, session), {session.person: 1})
        return self._thread.submit(partial(self._turn, session))  # Nobody needs its time.

    async def watch(self) -> NoReturn:
        """Look after the device, and raise once it has failed for good."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            await self._thread.submit(self._look_after)

    async def _take_turn_after(
        self, compiled: Future[Any], session: Session
    ) -> tuple[list[Answer], bool]:
        await until(compiled.done)
        return await self._scheduler.submit(partial(self._turn, session), {session.person: 1})

    def _turn(self, session: Session) -> tuple[list[Answer], bool]:
        if session.closed:
            return [], True
        memory, shared = session.memory, self._enter(session, session.memory)
        if (job := self._paused.pop(session, None)) is None:
            job = Job(
                partial(session.advance, SHARED_TURN_SECONDS if shared else TURN_SECONDS, shared)
            )
            memory.peak_bytes = 0
        if self._runner.advance(job, SHARED_SLICE_SECONDS if shared else SLICE_SECONDS):
            return job.result
        # Its scratch memory was only checked, as if nothing else could run before it was freed.
        job.kept = memory.charge(max(0, memory.peak_bytes - memory.used_bytes))
        self._paused[session] = job
        return session.take_answers(), False

    def _enter(self, who: object, payer: Account) -> bool:
        """Begin a turn. Return whether others compete."""
        self._payer = payer
        self._competitors[who] = self._last_work = time.monotonic()
        shared = self._scheduler.is_shared = len(self._competitors) > 1
        return shared

    async def _run(
        self, job: Job[Any], payer: Account, payers: Payers, is_wanted: Callable[[], bool]
    ) -> Any:
        def turn() -> bool:
            if job.is_cancelled:
                return False
            shared = self._enter(payer, payer)
            return self._runner.advance(job, SHARED_SLICE_SECONDS if shared else SLICE_SECONDS)

        is_done = False
        try:
            while is_wanted() and not is_done:
                if job.awaited:
                    await until(job.awaited.done)
                is_done = await self._scheduler.submit(turn, payers)
        finally:
            if not is_done:
                job.is_cancelled = True  # For a turn that is still queued.
                self._thread.submit(partial(self._cancel, job))
        return job.result if is_done else None

    def _first(self, payer: Account, kept: object) -> LiveOnDevice:
        """What runs the jobs of live streams, which wait for one turn at most and never pause."""
        who, nobody = (payer, kept), {Person("", payer): 1}

        def turn(job: Callable[[], Any], callers: Payers) -> Any:
            if self._enter(who, payer) or callers:
                return self._scheduler.run_now(job, callers or nobody)
            return job()

        return lambda job, callers: self._thread.submit(partial(turn, job, callers))

    def _cancel(self, job: Job[Any], then: Callable[[], None] = lambda: None) -> None:
        """A compiler that it waits for is using its memory, and must finish first."""
        if job.awaited and not job.awaited.done():
            again = partial(self._thread.submit, partial(self._cancel, job, then))
            job.awaited.add_done_callback(lambda _: self._thread.loop.call_soon_threadsafe(again))
            return
        self._runner.cancel(job)
        then()

    def _meter(self) -> None:
        """It costs time at each allocation, so it begins with the first quota."""
        if not self._is_metered:
            self._is_metered = True
            self._backend.meter(lambda size_bytes: self._payer.allocate(size_bytes))

    def _release_graphs(self, person: Person | None = None) -> bool:
        """Those of one session, of that person or any, unless the memory is wanted for graphs."""
        sessions = [each for each in self._competitors if isinstance(each, Session)]
        sessions = [each for each in sessions if person in (None, each.person)]
        if any(session.wants_graphs for session in sessions):
            return False
        payer = self._payer
        try:
            for session in sessions:
                self._payer = session.memory
                if session.give_way():
                    return True
            return False
        finally:
            self._payer = payer

    def _close(self, session: Session) -> None:
        if job := self._paused.pop(session, None):
            session.closed = True
            self._cancel(job, partial(self._close, session))
            return
        session.close()
        if session.memory.used_bytes:
            gc.collect()  # Something is held in a cycle, and a busy server is never tidied.
        self._competitors.pop(session, None)
        self._untidy, self._last_work = True, time.monotonic()

    def _look_after(self) -> None:
        self._backend.check()
        now = time.monotonic()
        self._scheduler.settle()
        for who, last_turn in [*self._competitors.items()]:
            if now - last_turn >= COMPETING_SECONDS:
                del self._competitors[who]
                if isinstance(who, Session) and not (who.closed or who in self._paused):
                    self._payer = who.memory
                    who.rest()
        if self._untidy and now - self._last_work > TIDY_SECONDS:
            self._untidy = False
            gc.collect()
            self._backend.release_cache()
            trim_heaps()


def _all_limits(chosen: Limits, backend: Backend) -> Limits:
    if chosen.memory_bytes > (most := backend.memory_bytes):
        log.warning("--memory is more than there is, and is lowered", extra={"bytes": most})
    memory_bytes = min(chosen.memory_bytes or int(most * backend.default_share) or 1, most)
    return Limits(
        max_message_bytes=MAX_MESSAGE_BYTES,
        max_rank=MAX_RANK,
        memory_bytes=memory_bytes,
        session_memory_bytes=min(chosen.session_memory_bytes or memory_bytes, memory_bytes),
        max_sessions=chosen.max_sessions,
        max_streams=chosen.max_streams,
        max_handles=MAX_HANDLES,
        max_batch_commands=MAX_BATCH_COMMANDS,
        max_queued_bytes=MAX_QUEUED_BYTES,
        max_queued_messages=MAX_QUEUED_MESSAGES,
        max_program_bytes=MAX_PROGRAM_BYTES,
        lease_seconds=chosen.lease_seconds,
    )
