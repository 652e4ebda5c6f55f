"""Recurrent layers through cuDNN, for what seqwire's own kernels do slowly."""

import dataclasses
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator

from seqwire._shared.checks import sum_dtype, unsupported
from seqwire._shared.settings.rnn import RnnSettings
from seqwire.errors import UnsupportedError
from seqwire_server.backends.cuda.cudnn.slots import Pass, Slot
from seqwire_server.backends.cuda.cudnn.weights import PERSISTENT, STANDARD, Stack
from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import Parameters, Report, States, stages

MAX_FRAMES = 65535
MAX_SHAPES = 4  # That a model keeps slots for.
MAX_KEPT_BYTES = 1 << 30  # In the buffers of a model's graphs, unless the newest alone is larger.
MAX_GRAPH_STEPS = (
    20_000  # Frames times layers times directions. Larger graphs take seconds to build.
)
MAX_PERSISTENT_STATE = 16384  # Batch times hidden size, up to which that algorithm is the faster.


@dataclasses.dataclass
class _Cached:
    """A slot. Once its shape has come again, it keeps a pass, which one tape at a time borrows."""

    slot: Slot
    kept: Pass | None = None
    borrower: Callable[[], object] = lambda: None
    has_run: set[str] = dataclasses.field(default_factory=set)


@dataclasses.dataclass
class CudnnTape:
    cached: _Cached
    buffers: Pass

    @property
    def nbytes(self) -> int:
        return self.buffers.nbytes


class CudnnEngine:
    """See `Engine`. cuDNN cannot take an empty sequence; they rank last and are left out."""

    def __init__(
        self, backend: Backend, settings: RnnSettings, parameters: Parameters, reason: str
    ) -> None:
        dtype = settings.dtype if settings.precision == "fast" else sum_dtype(settings.dtype)
        self._settings = settings
        self._parameters = parameters
        self._version: int | None = None
        self._stacks = {
            layers: Stack(backend, settings, dtype, parameters, layers)
            for layers in stages(settings)
        }
        self._cache: OrderedDict[tuple[range, bool, bytes], _Cached] = OrderedDict()
        self._rehearsed: set[tuple[range, bool, int]] = set()
        space = sum(stack.weights.nbytes for stack in self._stacks.values())
        self.report = Report("cudnn", "standard", reason, dtype, weight_space_bytes=space)

    def launches(self, packing: Packing) -> None:
        """They depend on every length."""

    def fits_a_graph(self, packing: Packing) -> bool:
        return False

    def forward(
        self, packing: Packing, layers: range, x: Array, states: list[States], training: bool
    ) -> tuple[Array, CudnnTape | None]:
        if packing.longest > MAX_FRAMES:
            expected = f"at most {MAX_FRAMES} for engine 'cudnn'"
            raise unsupported(f"lengths[{packing.order[0]}]", packing.longest, expected)
        self._update_weights()

        cached = self._look_up(packing, layers, training)
        self.report.variant = "standard" if cached.slot.algorithm == STANDARD else "persistent"
        tape = self._new_tape(cached)
        buffers = tape.buffers
        buffers.x[...] = x
        _gather(packing, layers, states, buffers.first)
        self._run(tape, buffers.forward)
        _scatter(packing, layers, buffers.last, states)
        return buffers.y, tape if training else None

    def backward(
        self, packing: Packing, tape: CudnnTape, dy: Array, states: list[States], retain: bool
    ) -> Array:
        self._update_weights()  # Another pass may have come between, with other weights.
        buffers, stack = tape.buffers, tape.cached.slot.stack
        saved = buffers.reserve.copy() if retain else None
        buffers.dy[...] = dy
        _gather(packing, stack.layers, states, buffers.d_last)
        self._run(tape, buffers.backward)
        stack.move_gradients()
        if retain:
            buffers.reserve[...] = saved
        _scatter(packing, stack.layers, buffers.d_first, states)
        return buffers.dx

    def _update_weights(self) -> None:
        if self._version != self._parameters.version:
            for stack in self._stacks.values():
                stack.repack()
            self._version = self._parameters.version
            self.report.repacks += 1

    def _look_up(self, packing: Packing, layers: range, training: bool) -> _Cached:
        lengths, report = packing.lengths[: packing.starts[1]], self.report
        key = layers, training, lengths.tobytes()
        if key in self._cache:
            report.slot_hits += 1
            self._cache.move_to_end(key)
        else:
            report.slot_misses += 1
            self._cache[key] = _Cached(self._new_slot(self._stacks[layers], packing, training))
            if len(self._cache) > MAX_SHAPES * len(self._stacks):
                report.slot_evictions += 1
                self._cache.popitem(last=False)
        fields = "frames", "batch", "training", "work_bytes", "reserve_bytes"
        report.slots = [{n: getattr(each.slot, n) for n in fields} for each in self._cache.values()]
        return self._cache[key]

    def _new_slot(self, stack: Stack, packing: Packing, training: bool) -> Slot:
        settings, lengths = self._settings, packing.lengths[: packing.starts[1]]
        if (
            self.report.persistent != "failed"
            and (stack.dtype, settings.bias, settings.proj_size) == ("float16", "double", 0)
            and lengths[0] == lengths[-1]
            and len(lengths) * settings.hidden_size <= MAX_PERSISTENT_STATE
        ):
            try:
                slot = Slot(stack, lengths, training, PERSISTENT)
                self._rehearse(slot)
                self.report.persistent = "active"
                return slot
            except UnsupportedError:
                self.report.persistent = "failed"
        return Slot(stack, lengths, training, STANDARD)

    def _rehearse(self, slot: Slot) -> None:
        """Any of the calls may refuse a batch size, and a backward pass could not fall back."""
        if (key := (slot.stack.layers, slot.training, slot.batch)) not in self._rehearsed:
            trial = Pass(slot)
            trial.forward()
            if slot.training:
                trial.backward()  # Its upstream gradient is zero,
                slot.stack.gradients.fill(0)  # but weights that are not finite would leave NaN.
            self._rehearsed.add(key)

    def _new_tape(self, cached: _Cached) -> CudnnTape:
        slot = cached.slot
        steps = slot.frames * slot.shapes["h"][0]
        if not cached.has_run or steps > MAX_GRAPH_STEPS or cached.borrower() is not None:
            return CudnnTape(cached, Pass(slot))
        if cached.kept is None:
            cached.kept = Pass(slot)
            self._drop_old_passes()
        tape = CudnnTape(cached, cached.kept)
        cached.borrower = weakref.ref(tape)
        return tape

    def _drop_old_passes(self) -> None:
        total = 0
        for each in reversed(self._cache.values()):
            size = each.kept.nbytes if each.kept else 0
            if total and total + size > MAX_KEPT_BYTES:
                each.kept = None
            total += size

    def _run(self, tape: CudnnTape, work: Callable[[], None]) -> None:
        if tape.buffers is tape.cached.kept and work.__name__ in tape.cached.has_run:
            tape.buffers.replay(work)
            self.report.graph_replays += 1
        else:
            work()
            tape.cached.has_run.add(work.__name__)


def _gather(packing: Packing, layers: range, states: list[States], ranked: States) -> None:
    order = packing.table[: ranked.h.shape[1]]
    for by_batch, by_rank in _pairs(layers, states, ranked):
        by_batch.take(order, axis=1, out=by_rank)


def _scatter(packing: Packing, layers: range, ranked: States, states: list[States]) -> None:
    order = packing.table[: ranked.h.shape[1]]
    for by_batch, by_rank in _pairs(layers, states, ranked):
        by_batch[:, order] = by_rank


def _pairs(layers: range, states: list[States], ranked: States) -> Iterator[tuple[Array, Array]]:
    """Each layer's h and c, as the model holds them and as cuDNN does."""
    step = len(ranked.h) // len(layers)
    for index, layer in enumerate(layers):
        pairs = zip(states[layer], ranked.cut(slice(index * step, (index + 1) * step)), strict=True)
        yield from (pair for pair in pairs if pair[0] is not None)
