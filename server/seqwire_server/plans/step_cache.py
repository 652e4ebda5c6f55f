"""A session's graphs of training steps: when to capture one, and when to let them go."""

import logging
import weakref
from collections.abc import Hashable, Sequence

from seqwire.errors import OutOfMemoryError
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resource, Storage
from seqwire_server.plans.step_graph import Outline, StepGraph, Waiting, outline

log = logging.getLogger(__name__)

MAX_GRAPHS = 256
GRAPH_BYTES = 256 << 10  # What each is charged for the driver's memory.
MAX_COUNTED = 4096  # Kinds of step that have no graph.
GROWTH = 1.25  # Of the graphs' memory over the need. All are captured again when it grows.

# A capture takes as long as a few steps, so a kind of step must first come so many times.
PATIENCE, PATIENCE_WHEN_FULL = 2, 8
MAX_PATIENCE = 128  # It grows each time that the graphs lack memory.


class StepCache:
    """
    Attributes:
        graphs: with their charges.
        replays: the steps that have run as a graph.
        is_busy: whether it is allocating for its own ends, for which nothing else gives way.
    """

    def __init__(self, scope: Scope) -> None:
        self.graphs: dict[Hashable, tuple[StepGraph, object]] = {}
        self.replays = 0
        self._scope = scope
        self._counts: dict[Hashable, int] = {}
        self._patience = PATIENCE
        self._memory: Storage | None = None
        self._owners: set[weakref.ref[Resource]] = set()
        self._results: list[weakref.ref[Storage]] = []  # Of the last replay.
        self.is_busy = False

    def load(self, calls: Sequence[Waiting]) -> StepGraph | None:
        """The step's graph, ready to run, if it has one or should get one."""
        if (step := outline(self._scope.backend, calls)) is None:
            return None
        if (known := self.graphs.get(step.key)) is None and not self._is_due(step.key):
            return None
        self.is_busy = True
        try:
            self._move_results()
            graph = known[0] if known else self._capture(calls, step)
            graph.last_replay = self.replays
            graph.load(calls, step.inputs)
            self._results = [weakref.ref(r) for c in calls for r in c.results if type(r) is Storage]
            self.replays += 1
            return graph
        except (MemoryError, OutOfMemoryError) as error:
            log.info("a training step runs without a graph: %s", error)
        except Exception:
            log.exception("a training step could not be captured, and runs without a graph")
        finally:
            self.is_busy = False
        if not self.give_way():
            self._hold_back()
        return None

    def give_way(self) -> bool:
        """Release the graphs for lack of memory. Return whether there were any."""
        if self._memory is None or self.is_busy or self._scope.backend.is_capturing:
            return False
        self._hold_back()
        self.release()
        return True

    def release_if_stale(self) -> None:
        """They go with any layer or optimiser that they use."""
        for owner in self._owners:
            if owner() is None:
                return self.release()
        return None

    def release(self) -> None:
        self.graphs.clear()
        self._memory, self._owners = None, set()
        was_busy, self.is_busy = self.is_busy, True
        try:
            self._move_results()
        except (MemoryError, OutOfMemoryError) as error:
            log.info("a training step's results keep the memory of its graph: %s", error)
        finally:
            self.is_busy = was_busy

    def _is_due(self, key: Hashable) -> bool:
        if len(self._counts) == MAX_COUNTED:
            self._counts.clear()
        count = self._counts[key] = self._counts.get(key, 0) + 1
        is_full = len(self.graphs) == MAX_GRAPHS
        return count >= max(self._patience, is_full * PATIENCE_WHEN_FULL)

    def _hold_back(self) -> None:
        self._patience = min(4 * self._patience, MAX_PATIENCE)
        self._counts.clear()

    def _capture(self, calls: Sequence[Waiting], step: Outline) -> StepGraph:
        scope = self._scope
        memory = self._memory or scope.empty((0,), "bool")
        graph = StepGraph(scope.backend, memory, calls, step)
        while graph.size_bytes > memory.nbytes:
            size_bytes = int(GROWTH * graph.size_bytes)
            del graph, memory
            self.release()
            scope.memory.require(size_bytes)
            memory = self._memory = scope.empty((size_bytes,), "bool")
            graph = StepGraph(scope.backend, memory, calls, step)
        if len(self.graphs) == MAX_GRAPHS:
            oldest = min(self.graphs, key=lambda key: self.graphs[key][0].last_replay)
            del self.graphs[oldest]
            self._counts.pop(oldest, None)
        self.graphs[step.key] = graph, scope.memory.hold(GRAPH_BYTES)
        self._owners |= {weakref.ref(each.launch.owner) for each in calls if each.launch.owner}
        return graph

    def _move_results(self) -> None:
        """Those that the client still holds leave the graphs' memory."""
        for reference in self._results:
            if (result := reference()) and result.copy_out:
                result.copy_out(result)
        self._results = []
