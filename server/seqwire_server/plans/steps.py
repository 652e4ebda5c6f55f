"""A training step, whose launches wait for the optimiser's so that a graph can replace them all.

Each call is checked and noted on the host as it comes, and refused then if it is wrong. Whatever
else needs the device launches the waiting calls first, one by one, so no client can tell.
"""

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
        self._is_launching = False

    def add(self, call: Call, handles: Sequence[int]) -> Iterator[None] | None:
        """Take a call of a staged operation. What it returns yields after each graph."""
        is_last = "optimizer" in call.arguments
        if not self._may_wait(call):
            self.launch()
            self._scope.handles.bind_results(handles, call.run())
            self._is_expected |= is_last and self._scope.backend.has_graphs
            return None
        launch, results = call.stage()
        for result in results:
            if type(result) is Storage:
                result.produce = self.launch
        self._scope.handles.bind_results(handles, results)
        self.calls.append(Waiting(call, launch, results, handles, self.command_id))
        if is_last:
            return self._finish()
        if launch.work.key is None or len(self.calls) == MAX_CALLS:
            self.launch()
        return None

    def launch(self, _: object = None) -> None:
        """Launch the calls that wait, one by one."""
        if not self.calls:
            return
        calls, self.calls = self.calls[::-1], []
        self._is_expected, self._is_launching = False, True
        try:
            while calls:  # Each goes at once, with the tensors that only it holds.
                calls[-1].launch_now(self._scope)
                calls.pop()
        except Exception as error:
            for each in calls:
                each.withdraw(self._scope)
            raise LateError(calls[-1]) from error
        finally:
            self._is_launching = False

    def reclaim(self) -> bool:
        """Give up the memory that waiting calls and graphs hold. Return whether they had any."""
        had_graphs, had_calls = self.cache.give_way(), bool(self.calls) and not self._is_launching
        if had_calls:
            self.launch()
        return had_graphs or had_calls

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
        self._is_launching = True
        try:
            graph = self.cache.load(self.calls)
        finally:
            self._is_launching = False
        if graph is None:
            self.launch()
        else:
            calls, self.calls = self.calls, []
            yield from self.cache.replay(graph, calls)
        self._is_expected = True
