"""A work that comes again and again with new data, as one CUDA graph for each of its keys."""

import logging
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

from seqwire._shared.checks import Shape
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.interface.work import Work

log = logging.getLogger(__name__)

MAX_GRAPHS = 256
GROWTH = 1.25  # Of the graphs' memory over the need. All are captured again when it grows.


class _Graph:
    """It cannot run if its memory has less than `size_bytes`."""

    results: tuple[Array, ...]

    def __init__(self, backend: Backend, memory: Array, work: Work, *inputs: Array) -> None:
        def launch() -> None:
            self.results = work.launch(*inputs)

        [self.run], self.size_bytes = backend.capture_in(memory, [launch])


class WorkGraphs:
    """Runs works of one operand, which comes from the host. All graphs share their memory.

    A key's first work is launched as it is, which loads its kernels, and its second is captured.
    On a backend without graphs, all are launched as they are.

    Args:
        table_room, shape: the longest table, and the largest operand, which is float32.

    Attributes:
        replays: the works that have run as a graph.
    """

    def __init__(self, backend: Backend, table_room: int, shape: Shape) -> None:
        self.replays = 0
        self._backend = backend
        self._captures = backend.has_graphs
        self._graphs: OrderedDict[Hashable, _Graph | None] = OrderedDict()  # The stalest first.
        self._memory = backend.empty((0,), "bool")
        self._inputs = backend.empty((table_room,), "int64"), backend.empty(shape, "float32")

    def run(self, work: Work, x: NDArray[Any]) -> tuple[Array, ...]:
        """The results last until the next run."""
        backend = self._backend
        if (graph := self._graph(work) if self._captures else None) is None:
            return work.run(backend, backend.from_host(x))
        assert work.table is not None
        for room, values in zip(self._inputs, (work.table, x), strict=True):
            backend.write(backend.first(room, values.shape), 0, values.data.cast("B"))
        graph.run()
        self.replays += 1
        return graph.results

    def _graph(self, work: Work) -> _Graph | None:
        if work.key not in self._graphs:
            if len(self._graphs) == MAX_GRAPHS:
                self._graphs.popitem(last=False)
            self._graphs[work.key] = None
            return None
        self._graphs.move_to_end(work.key)
        if self._graphs[work.key] is None:
            try:
                self._graphs[work.key] = self._capture(work)
            except MemoryError as error:
                log.info("a batch runs without a graph: %s", error)
            except Exception:
                log.exception("a batch could not be captured. From now on all run without graphs")
                self._captures = False
        return self._graphs[work.key]

    def _capture(self, work: Work) -> _Graph:
        backend = self._backend
        graph = _Graph(backend, self._memory, work, *self._inputs)
        if (size_bytes := graph.size_bytes) > self._memory.nbytes:
            del graph
            self._graphs = OrderedDict.fromkeys(self._graphs)
            self._memory = backend.empty((0,), "bool")  # The old one goes first.
            self._memory = backend.empty((int(GROWTH * size_bytes),), "bool")
            return self._capture(work)
        return graph
