"""Making a plan of a graph's values: the passes, the constants, and a place for each tensor."""

import functools
import itertools
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from seqwire._shared.checks import nbytes, sum_dtype
from seqwire._shared.settings.rnn import RnnSettings
from seqwire.errors import OutOfMemoryError
from seqwire_server.backends import Array
from seqwire_server.backends.rnn.model import Rnn
from seqwire_server.objects.layers import Recurrent
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resident, Storage
from seqwire_server.onnx.constants import Digests, evaluate
from seqwire_server.onnx.kernels import Buffer, Step, View
from seqwire_server.onnx.model import Model, aligned
from seqwire_server.onnx.passes.precision import in_float16
from seqwire_server.onnx.passes.products import convolve_by_products, join_products, swap_heads
from seqwire_server.onnx.passes.rewriting import merge_equal
from seqwire_server.onnx.scheduling import Schedule
from seqwire_server.onnx.values import Value, ordered
from seqwire_server.plans.placement import share_buffers, take_buffers
from seqwire_server.plans.plan import Plan

STEP_BYTES = 2048  # Of host memory.


class Built(NamedTuple):
    """The inputs are to be filled before each run, and the outputs to be copied after it."""

    plan: Plan
    inputs: dict[str, Storage]
    outputs: list[Array]
    kept: list[object]


class Builder:
    """Its plans share their constants, and count against the scope's memory."""

    def __init__(self, scope: Scope, model: Model) -> None:
        self._scope, self._model = scope, model
        self._shared = WeakValueDictionary[bytes, Any]()  # By their digests.

    def build(self, outputs: Sequence[Value]) -> Generator[None, None, Built]:
        passes = [merge_equal, convolve_by_products, swap_heads, join_products]
        for each in passes + [in_float16] * (self._model.dtype == "float16"):
            outputs = yield from each(outputs)
        yield from (schedule := Schedule()).build(outputs)
        scope, digests, plan = self._scope, Digests(), Plan(self._scope, {})
        kept: list[object] = [scope.memory.charge_program(STEP_BYTES * (1 + len(schedule.steps)))]
        lives = _lives(schedule)
        storages = self._place({b: life for b, life in lives.items() if not b.constant}, kept)
        for buffer in lives:
            if buffer.constant:
                storages[buffer] = yield from self._constant(buffer.constant, digests)
        resident = functools.partial(_resident, scope, storages)
        for operation, given, results in schedule.steps:
            arguments = {name: resident(each) for name, each in given.items()}
            if "layer" in arguments:
                arguments["layer"] = yield from self._layer(arguments["layer"], digests)
            plan.add(operation, arguments, [storages[each] if each else None for each in results])
            yield None
        inputs = {name: storages[each] for name, each in schedule.inputs.items()}
        arrays = [resident(each).array for each in schedule.outputs]
        return Built(plan, inputs, arrays, [*kept, *(storages[b] for b in lives if b.constant)])

    def _place(self, lives: dict[Buffer, list[int]], kept: list[object]) -> dict[Buffer, Storage]:
        """All lie in one piece of memory, which the scope's other plans use too."""
        scope, backend = self._scope, self._scope.backend
        tensors = [
            (aligned(nbytes(b.shape, b.dtype)), first, last) for b, (first, last) in lives.items()
        ]
        chosen, sizes = share_buffers(tensors)
        starts = [*itertools.accumulate(sizes, initial=0)]
        size_bytes = starts[-1]
        try:  # So that plans for ever larger inputs do not each take their own.
            fits = any(each.nbytes >= size_bytes for each in scope.buffers)
            rounded = size_bytes if fits else 1 << (size_bytes - 1).bit_length()
            [memory] = take_buffers(scope, scope.buffers, [rounded])
        except (OutOfMemoryError, MemoryError):
            [memory] = take_buffers(scope, scope.buffers, [size_bytes])
        kept.append(memory)
        return {
            b: Storage(
                b.shape,
                b.dtype,
                backend.reinterpret(memory.array[starts[n] :], b.shape, b.dtype)
                if all(b.shape)
                else backend.empty(b.shape, b.dtype),
            )
            for b, n in zip(lives, chosen, strict=True)
        }

    def _constant(self, value: Value, digests: Digests) -> Generator[None, None, Storage]:
        scope, model, digest = self._scope, self._model, digests[value]
        uploaded = value.attributes["weight"].storage if value.op == "weight" else None
        if found := uploaded or model.kept.get(digest) or self._shared.get(digest):
            found.whole()
            return found
        size_bytes = nbytes(value.shape, value.dtype)
        is_kept = model.has_room(size_bytes) and any(x.op == "weight" for x in ordered([value]))
        values = yield from evaluate(value, model.memory if is_kept else scope.memory)
        values = np.require(values, None, ["C", "ALIGNED"])
        if digest in model.kept:  # Another session has had its turn meanwhile.
            return model.kept[digest]
        if is_kept and model.has_room(size_bytes):
            return model.keep(digest, values, value.dtype)
        charge = scope.memory.hold(size_bytes)
        storage = Storage(value.shape, value.dtype, scope.backend.from_host(values), charge)
        self._shared[digest] = storage
        return storage

    def _layer(self, value: Value, digests: Digests) -> Generator[None, None, Recurrent]:
        scope, options = self._scope, value.attributes
        weights = value.inputs[len(options["operands"]) :]
        settings = RnnSettings(
            cell=options["cell"],
            input_size=weights[0].shape[1],
            hidden_size=weights[1].shape[1],
            bidirectional=options["directions"] == 2,
            dtype=value.dtype,
            precision="exact" if value.dtype == sum_dtype(value.dtype) else "fast",
        )
        key = repr(settings).encode() + b"".join(digests[each] for each in weights)
        if found := self._shared.get(key):
            return found  # type: ignore[no-any-return]
        dtype = sum_dtype(value.dtype)
        scope.memory.require(2 * sum(nbytes(each.shape, dtype) for each in weights))
        engine = Rnn(scope.backend, settings)
        parameters, gradients = (
            {name: scope.storage(array, dtype) for name, array in arrays.items()}
            for arrays in (engine.parameters, engine.gradients)
        )
        for name, weight in zip(settings.parameter_shapes(), weights, strict=True):
            values = np.array((yield from evaluate(weight, scope.memory)), dtype, order="C")
            scope.backend.xp.copyto(parameters[name].array, scope.backend.from_host(values))
        layer = self._shared[key] = Recurrent(scope, settings, engine, parameters, gradients)
        return layer


def _resident(scope: Scope, storages: dict[Buffer, Storage], view: Any) -> Any:
    """An argument as a call takes it."""
    if not isinstance(view, View):
        return [_resident(scope, storages, each) for each in view] if type(view) is list else view
    storage, layout, whole = storages[view.buffer], view.layout, view.buffer.whole.layout
    low, high = layout.bounds()
    if layout.size and not 0 <= low <= high < whole.size:  # A kernel must never get such a one.
        raise AssertionError(f"{layout} is not within {storage.shape}")
    if layout.size > whole.size:  # An operation may spell it out.
        scope.require(layout.shape, storage.dtype)
    return Resident(scope.backend, 0, storage, None if layout == whole else layout)


def _lives(schedule: Schedule) -> dict[Buffer, list[int]]:
    """The first and the last step that needs each buffer, in the order of the first."""
    lives = {each: [-1, -1] for each in schedule.inputs.values()}
    uses = [*map(_buffers, schedule.steps), (each.buffer for each in schedule.outputs)]
    for number, buffers in enumerate(uses):
        for buffer in buffers:
            lives.setdefault(buffer, [number, number])[1] = number
    return lives


def _buffers(step: Step) -> Iterator[Buffer]:
    for given in step.arguments.values():
        yield from (
            x.buffer for x in (given if type(given) is list else [given]) if type(x) is View
        )
    yield from filter(None, step.results)
