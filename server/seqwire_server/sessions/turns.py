"""Turns on the device, for sessions and models: how long they last, pausing and cancelling."""

import asyncio
import gc
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NoReturn

from seqwire_server.backends import Backend
from seqwire_server.commands import Answer
from seqwire_server.objects.memory import Account
from seqwire_server.sessions.heap import trim_heaps
from seqwire_server.sessions.jobs import Job, JobRunner
from seqwire_server.sessions.person import Person, present_person
from seqwire_server.sessions.polling import until
from seqwire_server.sessions.scheduler import Payers, Scheduler
from seqwire_server.sessions.session import Session
from seqwire_server.sessions.streams import LiveOnDevice
from seqwire_server.sessions.thread import DeviceThread
from seqwire_server.sessions.transcription import OnDevice

TURN_SECONDS = 0.002  # After this long, replies go out and the next session in line has its turn.
SLICE_SECONDS = 0.01  # After this long, a turn ends even within an operation.

# A turn can queue far more work on a GPU than its own length. So they are short in competition.
SHARED_TURN_SECONDS = 0.0003
SHARED_SLICE_SECONDS = 0.002
COMPETING_SECONDS = 5.0  # A session competes for so long after its last turn.

WATCH_SECONDS = 0.25
TIDY_SECONDS = 1.0  # After so long at rest, what closed sessions held goes back to the system.

Turn = asyncio.Future[tuple[list[Answer], bool]]


class Turns:
    """Make it on the device's thread.

    Attributes:
        payer: the account that allocations count against at present.
    """

    def __init__(self, thread: DeviceThread, backend: Backend, payer: Account) -> None:
        self.payer = payer
        self._thread, self._backend = thread, backend
        self._competitors: dict[object, float] = {}  # When each had its last turn.
        self._last_work = 0.0
        self._untidy = False
        self._scheduler, self._runner = Scheduler(thread, self._backend), JobRunner(self._backend)
        self._paused: dict[Session, Job[tuple[list[Answer], bool]]] = {}

    def close(self, session: Session) -> asyncio.Future[None]:
        """Cancel its work and free what it holds, even if nobody waits for that."""
        return self._thread.submit(lambda: self._close(session))

    def take(self, session: Session) -> Turn:
        """Advance a batch. Return answers, which fit one message, and whether it is done."""
        if (job := self._paused.get(session)) and job.awaited:
            return asyncio.create_task(self._take_after(job.awaited, session))
        if self._scheduler.is_shared or job:
            return self._scheduler.submit(partial(self._turn, session), {session.person: 1})
        return self._scheduler.submit_alone(partial(self._turn, session), session.person)

    async def watch(self) -> NoReturn:
        """Look after the device, and raise once it has failed for good."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            await self._thread.submit(self._look_after)

    def for_model(self, payer: Account) -> OnDevice:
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

    def for_streams(self, payer: Account, kept: object) -> LiveOnDevice:
        """What runs the jobs of live streams, which wait for one turn at most and never pause."""
        who, nobody = (payer, kept), {Person("", payer): 1}

        def turn(job: Callable[[], Any], callers: Payers) -> Any:
            if self._enter(who, payer) or callers:
                return self._scheduler.run_first(job, callers or nobody)
            return job()

        return lambda job, callers: self._thread.submit(partial(turn, job, callers))

    def release_graphs(self, person: Person | None = None) -> bool:
        """Those of one session, of that person or any, unless the memory is wanted for graphs."""
        sessions = [each for each in self._competitors if isinstance(each, Session)]
        sessions = [each for each in sessions if person in (None, each.person)]
        if any(session.wants_graphs for session in sessions):
            return False
        payer = self.payer
        try:
            for session in sessions:
                self.payer = session.memory
                if session.give_way():
                    return True
            return False
        finally:
            self.payer = payer

    async def _take_after(
        self, compiled: Future[Any], session: Session
    ) -> tuple[list[Answer], bool]:
        await until(compiled.done)
        return await self._scheduler.submit(partial(self._turn, session), {session.person: 1})

    def _turn(self, session: Session) -> tuple[list[Answer], bool]:
        if session.closed:
            return [], True
        memory, shared = session.memory, self._enter(session, session.memory)
        if (job := self._paused.pop(session, None)) is None:
            seconds = SHARED_TURN_SECONDS if shared else TURN_SECONDS
            job, memory.peak_bytes = Job(partial(session.advance, seconds, shared)), 0
        if self._runner.advance(job, SHARED_SLICE_SECONDS if shared else SLICE_SECONDS):
            return job.result
        # Its scratch memory was only checked, as if nothing else could run before it was freed.
        job.kept = memory.charge(max(0, memory.peak_bytes - memory.used_bytes))
        self._paused[session] = job
        return session.take_answers(), False

    def _enter(self, who: object, payer: Account) -> bool:
        """Begin a turn. Return whether others compete."""
        self.payer = payer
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
                # Until it has unwound, it may write to buffers that the model's next job takes.
                unwound: Future[None] = Future()
                self._thread.submit(partial(self._cancel, job, partial(unwound.set_result, None)))
                await until(unwound.done)
        return job.result if is_done else None

    def _cancel(self, job: Job[Any], then: Callable[[], None]) -> None:
        """A compiler that it waits for is using its memory, and must finish first."""
        if job.awaited and not job.awaited.done():
            again = partial(self._thread.submit, partial(self._cancel, job, then))
            job.awaited.add_done_callback(lambda _: self._thread.loop.call_soon_threadsafe(again))
            return
        self._runner.cancel(job)
        then()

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
                    self.payer = who.memory
                    who.rest()
        if self._untidy and now - self._last_work > TIDY_SECONDS:
            self._untidy = False
            gc.collect()
            self._backend.release_cache()
            trim_heaps()
