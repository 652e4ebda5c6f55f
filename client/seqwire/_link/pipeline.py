"""Matches replies to the calls that wait for them, and decides which call raises a failure.

After a failure the server skips commands until the client acknowledges it, which happens when
the error is first raised. Another thread whose commands were skipped does not know yet. Its later
commands are dropped here until it has had the error too, so no thread runs the second half of a
training step without the first. A task may leave all its reads to other tasks, so once the failure
is acknowledged it has the error from its next command of any kind.
"""

import copy
import functools
import itertools
import logging
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from seqwire._link.answers import Answer, BlockingAnswer, Collector, Failure, Pending
from seqwire._link.outbox import Outbox
from seqwire._shared.wire import decode_error
from seqwire.errors import SeqwireError, SessionLostError
from seqwire.v1.compute_pb2 import Acknowledge, Command, Reply

log = logging.getLogger("seqwire")

_T = TypeVar("_T")


class _Caller:
    """A thread that sends commands, or an asyncio task."""

    last_id = 0
    unheard: Reply | None = None


class _Local(threading.local):
    caller: _Caller | None = None


class _Joined:
    caller: _Caller | None = None


class _TaskLocal:
    def __init__(self, who: Callable[[], object]) -> None:
        self._who = who
        self._callers: weakref.WeakKeyDictionary[object, _Caller] = weakref.WeakKeyDictionary()

    @property
    def caller(self) -> _Caller | None:
        return self._callers.get(self._who())

    @caller.setter
    def caller(self, caller: _Caller) -> None:
        self._callers[self._who()] = caller


class Pipeline:
    def __init__(self, outbox: Outbox) -> None:
        self.round_trips = 0
        self.failed_id: int | None = None  # Of the command whose failure was last raised.
        self.skipped: list[range] = []  # For each failure that was raised, the ids that it cost.
        self._outbox = outbox
        self._lock = outbox.lock
        self._ids = itertools.count(1)
        self._waiting: dict[int, Pending[Any]] = {}
        outbox.awaited = self._waiting
        self.last_id = self._answered_id = 0
        self._local: _Local | _Joined | _TaskLocal = _Local()
        self._may_block = True
        self._callers: weakref.WeakSet[_Caller] = weakref.WeakSet()
        self._unacknowledged: Reply | None = None
        self._ended: SeqwireError | None = None
        self._end_is_known = False
        _pipelines.add(self)

    def may_hide_failure(self) -> bool:
        """Whether a command has failed, or still could, that nobody was told of."""
        with self._lock:
            caller = self._local.caller
            failed = self._unacknowledged or (caller and caller.unheard)
            return not self._end_is_known and (bool(failed) or self.last_id > self._answered_id)

    def new_answer(self, collect: Collector[_T]) -> Answer[_T]:
        if self._may_block:
            return Answer(collect, self._heard)
        # `gather` and `wait_for` await in a task of their own, on behalf of the one that asked.
        asker = self._local.caller or self._new_caller()
        return Answer(collect, functools.partial(self._heard, asker=asker))

    def new_private_answer(self, collect: Collector[_T]) -> Pending[_T]:
        """For a caller that waits for it at once, and shows it to nobody."""
        if self._may_block:
            return BlockingAnswer(collect, self._heard)
        answer = self.new_answer(collect)
        answer.private = True
        return answer

    def serve_tasks(self, who: Callable[[], object]) -> None:
        """From now on callers are what `who` names, and queueing never holds them back."""
        self._local, self._may_block = _TaskLocal(who), False

    def join_threads(self) -> None:
        """From now on all threads are one caller."""
        self._local = _Joined()

    def submit(
        self, command: bytes, answer: Pending[Any] | None, tail: memoryview | None, hurry: bool
    ) -> None:
        """Queue a command, unless it is skipped because of a failure. `hurry` sends the batch."""
        if self._outbox.sealed and self._may_block:
            self._outbox.wait_for_room()
        with self._lock:
            if self._ended is not None:
                self._end_is_known = True
                raise copy.copy(self._ended) from self._ended.__cause__
            caller = self._local.caller or self._new_caller()
            failure = caller.unheard = caller.unheard or self._unacknowledged
            if failure is None:
                number = caller.last_id = self.last_id = next(self._ids)
                if answer is not None:
                    self._waiting[number] = answer
                    self.round_trips += 1
                self._outbox.put(command, number, tail, hurry)
                return
        if answer is not None:
            answer.fail(failure)
            if failure is not self._unacknowledged:
                # Another thread has raised it, and may be the one that reads all our futures.
                answer.result()
        elif not self._may_block and failure is not self._unacknowledged:
            self._heard(failure)
            raise decode_error(failure.failure)

    def post(self, command: bytes, collect: Collector[Any]) -> None:
        """Queue a command whose reply nobody wants. It neither waits for room nor raises."""
        with self._lock:
            if self._ended is None and self._unacknowledged is None:
                number = next(self._ids)
                self._waiting[number] = Answer(collect, self._heard)
                self._outbox.put(command, number)

    def is_private(self, reply: Reply) -> bool:
        """Whether receiving the reply runs no code of the user's."""
        answer = self._waiting.get(reply.command_id)
        return answer is not None and answer.private and not reply.HasField("failure")

    def receive(self, reply: Reply, *tail: memoryview) -> None:
        if reply.HasField("failure"):
            with self._lock:
                self._unacknowledged, self._answered_id = reply, self.last_id
                for caller in self._callers:
                    if caller.last_id >= reply.command_id:
                        caller.unheard = reply
                skipped = list(self._waiting.values())
                self._waiting.clear()
            for answer in skipped:
                answer.fail(reply)
        elif (result := self._waiting[reply.command_id].collect(reply, *tail)) is not None:
            self._answered_id = reply.command_id
            self._waiting.pop(reply.command_id).set_result(result)
        if not self._waiting:
            self._outbox.replies_have_come()

    def close(self) -> None:
        """Refuse further commands."""
        with self._lock:
            self._ended = self._ended or SessionLostError("the session is closed")
            self._end_is_known = True

    def end(self, reason: SeqwireError) -> None:
        """No more replies will come."""
        with self._lock:
            self._ended = self._ended or reason
        if failure := self._unacknowledged:
            error = decode_error(failure.failure)
            log.warning("a seqwire session ended with a failure that was never raised: %s", error)
        while self._waiting:
            self._waiting.popitem()[1].fail(reason)

    def disown(self) -> None:
        """This is a forked child: no reply will come, and a lock's holder may be gone."""
        self._lock, self._unacknowledged, self._end_is_known = threading.Lock(), None, True
        while self._waiting:
            self._waiting.popitem()[1].disown()

    def _heard(self, failure: Failure, asker: _Caller | None = None) -> None:
        if isinstance(failure, SeqwireError):
            self._end_is_known = True
            return
        with self._lock:
            self.failed_id = failure.command_id
            if self._unacknowledged is failure:
                self._unacknowledged = None
                self.skipped.append(range(failure.command_id, self.last_id + 1))
                acknowledge = Command(acknowledge=Acknowledge(command_id=failure.command_id))
                self._outbox.put(acknowledge.SerializeToString(), 0)
            for caller in (self._local.caller, asker):
                if caller and caller.unheard is failure:
                    caller.unheard = None

    def _new_caller(self) -> _Caller:
        caller = self._local.caller = _Caller()
        self._callers.add(caller)
        return caller


_pipelines: weakref.WeakSet[Pipeline] = weakref.WeakSet()


def _disown_all() -> None:
    for pipeline in _pipelines:
        pipeline.disown()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_disown_all)
