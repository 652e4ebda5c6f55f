"""A training step, whose launches wait for the optimiser's so that a graph can replace them all.

Each call is checked and noted on the host as it comes, and refused then if it is wrong. Whatever
else needs the device launches the waiting calls first, one by one, so no client can tell.
"""

from collections import deque
from collections.abc import Iterator, Sequence

from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Storage
from seqwire_server.plans.call import Call
from seqwire_server.plans.step_cache import StepCache
from seqwire_server.plans.step_graph import Waiting

MAX_CALLS = 64


class LateError(Exception):
    """Its cause is the failure of a launch that had waited, which is that of an earlier command."""

    def __init__(self, failed: Waiting) -> None:
        self.command_id, self.label = failed.command_id, failed.call.operation.label


class Step:
    """
    Attributes:
        calls: those that wait.
        command_id: that of the session's present command.
        is_timed: whether each call must be launched as it comes, for a profile.
    """

    def __init__(self, scope: Scope) -> None:
        self.calls: list[Waiting] = []
        self.command_id = 0
        self.is_timed = False
        self.cache = StepCache(scope)
        self._scope = scope
        self._is_expected = False  # Whether the last call that could end a step did.

    def add(self, call: Call, handles: Sequence[int]) -> Iterator[None] | None:
        """Take a call of a staged operation. What it returns yields after each graph."""
        is_last = call.operation.label == "optimizer_step"
        if not self._may_wait(call):
            self.launch()
            self._scope.handles.bind_results(handles, call.run())
            self._is_expected |= is_last and self._scope.backend.has_graphs
            return None
        launch, results = call.stage()
        for result in results:
            if type(result) is Storage:
                result.launch_step = self.launch
        self._scope.handles.bind_results(handles, results)
        self.calls.append(Waiting(call, launch, results, handles, self.command_id))
        if is_last:
            return self._finish()
        if launch.work.key is None or len(self.calls) == MAX_CALLS:
            self.launch()
        return None

    def launch(self) -> None:
        """Launch the calls that wait, one by one."""
        if not self.calls:
            return
        calls, self.calls, self._is_expected = deque(self.calls), [], False
        try:
            while calls:  # Each goes at once, with the tensors that only it holds.
                calls[0].launch_now(self._scope)
                calls.popleft()
        except Exception as error:
            raise self._withdraw(*calls) from error

    def reclaim(self) -> bool:
        """Give up the memory that graphs or waiting calls hold. Return whether they had any."""
        if self.cache.give_way():
            return True
        if self.cache.is_busy or not self.calls:
            return False
        self.launch()
        return True

    def close(self) -> None:
        self.calls.clear()
        self.cache.release()

    def _may_wait(self, call: Call) -> bool:
        arguments = call.arguments
        if not (self.calls or (self._is_expected and arguments.get("training"))) or self.is_timed:
            return False
        for name, _ in call.operation.operands:  # A graph reads its inputs before it runs.
            if (value := arguments[name]) and value.storage and value.storage.is_gradient:
                return False
        return True

    def _finish(self) -> Iterator[None]:
        if (graph := self.cache.load(self.calls)) is None:
            self.launch()
        else:
            calls, self.calls, done = self.calls, [], 0
            try:
                for done in graph.run(self._scope, calls):  # noqa: B007
                    yield None
            except Exception as error:
                raise self._withdraw(*calls[done:]) from error
        self._is_expected = True

    def _withdraw(self, failed: Waiting, *skipped: Waiting) -> LateError:
        for each in reversed(skipped):
            if each.launch.undo:
                each.launch.undo()
        for each in failed, *skipped:
            each.withdraw(self._scope)
        return LateError(failed)
