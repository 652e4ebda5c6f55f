"""Optimiser commands."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from seqwire._shared.rules.checks import invalid
from seqwire._shared.rules.optimizers import MOMENTS, AdamSettings, SgdSettings, check_pairs
from seqwire._shared.wire import ALGORITHMS, decode_settings
from seqwire.v1 import optimizer_pb2 as pb
from seqwire_server.backends import Array, Slot, Updater
from seqwire_server.ops.handler import handler
from seqwire_server.ops.overlap import overlap
from seqwire_server.ops.scope import Scope
from seqwire_server.ops.values import Resident, Resource, Storage

_SETTINGS: dict[str, type[AdamSettings | SgdSettings]] = {"adam": AdamSettings, "sgd": SgdSettings}


class Optimizer(Resource):
    """
    Args:
        whole: the gradients' storages of which a step zeroes every element. Other optimisers may
            then skip them too.
    """

    noun = "an optimiser"

    def __init__(
        self,
        algorithm: str,
        updater: Updater,
        pairs: list[tuple[Storage, Storage]],
        state: list[Storage],
        whole: list[Storage],
    ) -> None:
        self.algorithm = algorithm
        self._updater = updater
        self._pairs = pairs
        self._state = state
        self._zeroed = [-1] * len(pairs)  # Each gradient's version after the last step.
        self._whole = whole

    def step(self, settings: AdamSettings | SgdSettings) -> Array:
        """Update the values whose gradients were written, and return the norm."""
        written = [
            gradient.version not in (zeroed, gradient.reset_version)
            for (_, gradient), zeroed in zip(self._pairs, self._zeroed, strict=True)
        ]
        norm = self._updater.step(settings, written)
        for value, gradient in itertools.compress(self._pairs, written):
            value.version += 1
            gradient.version += 1
        for storage in self._state:
            storage.version += 1
        self._zeroed = [gradient.version for _, gradient in self._pairs]
        for storage in self._whole:
            storage.reset_version = storage.version
        return norm


@handler
def create_optimizer(scope: Scope, command: pb.CreateOptimizer) -> None:
    algorithm = ALGORITHMS.name(command.algorithm, "algorithm")
    targets, pairs = {}, []
    for index, slot in enumerate(command.slots):
        if len(slot.result_moments) != (count := len(MOMENTS[algorithm])):
            got = f"{len(slot.result_moments)} handles"
            raise invalid(f"slots[{index}].result_moments", got, f"{count} for {algorithm}")
        value = targets[f"value[{index}]"] = scope.target(f"value[{index}]", slot.value)
        gradient = targets[f"gradient[{index}]"] = scope.target(f"gradient[{index}]", slot.gradient)
        pairs.append((value, gradient))
    check_pairs(pairs)
    _check_disjoint(targets)
    scope.handles.check_new(_new_handles(command))

    made = {command.result_steps: scope.zeros((), "int64")}
    made[command.result_skipped] = scope.zeros((len(pairs),), "int64")
    slots = []
    for slot, (value, gradient) in zip(command.slots, pairs, strict=True):
        made |= {handle: scope.zeros(value.shape, value.dtype) for handle in slot.result_moments}
        moments = [made[handle].array for handle in slot.result_moments]
        slots.append(Slot(value.array, gradient.array, moments))
    counts = made[command.result_steps].array, made[command.result_skipped].array
    updater = scope.backend.updater(slots, *counts)

    storages = [(value.storage, gradient.storage) for value, gradient in pairs]
    covered: Counter[Storage] = Counter()
    for _, gradient in pairs:
        covered[gradient.storage] += gradient.array.size
    whole = [storage for storage, size in covered.items() if size == storage.array.size]
    optimizer = Optimizer(algorithm, updater, storages, [*made.values()], whole)
    scope.handles.bind(command.result, optimizer)
    for handle, storage in made.items():
        if handle:
            scope.handles.bind(handle, storage)


@handler
def optimizer_step(scope: Scope, command: pb.OptimizerStep) -> None:
    scope.check_results(command, "result_norm")
    optimizer = scope.handles.get("optimizer", command.optimizer, Optimizer)
    algorithm = optimizer.algorithm
    if (given := command.WhichOneof("settings")) != algorithm:
        raise invalid("settings", given or "missing", f"{algorithm}, the optimiser's algorithm")
    settings = decode_settings(getattr(command, algorithm), _SETTINGS[algorithm])
    scope.bind("float64", (command.result_norm, optimizer.step(settings)))


def _new_handles(command: pb.CreateOptimizer) -> Iterable[tuple[str, int]]:
    yield "result", command.result
    yield "result_steps", command.result_steps
    if command.result_skipped:
        yield "result_skipped", command.result_skipped
    for index, slot in enumerate(command.slots):
        for handle in slot.result_moments:
            yield f"slots[{index}].result_moments", handle


def _check_disjoint(targets: Mapping[str, Resident]) -> None:
    by_storage = defaultdict(list)
    for name, target in targets.items():
        if target.layout.size:
            by_storage[target.storage].append((*target.layout.bounds(), name))
    for spans in by_storage.values():
        reaching: list[tuple[int, str]] = []  # The earlier spans that reach into the present one.
        for low, high, name in sorted(spans):
            reaching = [(end, other) for end, other in reaching if end >= low]
            for _, other in reaching:
                if overlap(targets[other], targets[name]):
                    raise invalid(name, f"overlapping {other}", "each element to be given once")
            reaching.append((high, name))
