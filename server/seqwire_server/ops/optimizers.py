"""Optimiser commands."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from seqwire._rules.checks import invalid
from seqwire._rules.optimizers import MOMENTS, AdamSettings, SgdSettings, check_pairs
from seqwire._wire import ALGORITHMS, decode_settings
from seqwire.v1 import optimizer_pb2 as pb
from seqwire_server.backends import Slot, Updater
from seqwire_server.ops.handler import handler
from seqwire_server.ops.overlap import overlap
from seqwire_server.ops.scope import Scope
from seqwire_server.ops.values import Resident, Resource, Storage

_SETTINGS: dict[str, type[AdamSettings | SgdSettings]] = {"adam": AdamSettings, "sgd": SgdSettings}


class Optimizer(Resource):
    noun = "an optimiser"

    def __init__(self, algorithm: str, updater: Updater, written: list[Storage]) -> None:
        self.algorithm = algorithm
        self.updater = updater
        self.written = written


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
    slots = []
    for slot, (value, gradient) in zip(command.slots, pairs, strict=True):
        made |= {handle: scope.zeros(value.shape, value.dtype) for handle in slot.result_moments}
        moments = [made[handle].array for handle in slot.result_moments]
        slots.append(Slot(value.array, gradient.array, moments))
    updater = scope.backend.updater(slots, made[command.result_steps].array)

    written = [*(target.storage for target in targets.values()), *made.values()]
    scope.handles.bind(command.result, Optimizer(algorithm, updater, written))
    for handle, storage in made.items():
        scope.handles.bind(handle, storage)


@handler
def optimizer_step(scope: Scope, command: pb.OptimizerStep) -> None:
    scope.check_results(command, "result_norm")
    optimizer = scope.handles.get("optimizer", command.optimizer, Optimizer)
    algorithm = optimizer.algorithm
    if (given := command.WhichOneof("settings")) != algorithm:
        raise invalid("settings", given or "missing", f"{algorithm}, the optimiser's algorithm")
    settings = decode_settings(getattr(command, algorithm), _SETTINGS[algorithm])
    scope.bind("float64", (command.result_norm, optimizer.updater.step(settings)))
    for storage in optimizer.written:
        storage.version += 1


def _new_handles(command: pb.CreateOptimizer) -> Iterable[tuple[str, int]]:
    yield "result", command.result
    yield "result_steps", command.result_steps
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
