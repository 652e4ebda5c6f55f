"""Making optimisers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from seqwire._shared.checks import invalid
from seqwire._shared.settings.optimizers import MOMENTS, check_pairs
from seqwire._shared.wire import ALGORITHMS
from seqwire.v1 import optimizer_pb2 as pb
from seqwire_server.backends import Slot
from seqwire_server.commands.handler import handler
from seqwire_server.objects.optimizers import Optimizer
from seqwire_server.objects.overlap import overlap
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Resident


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

    optimizer = Optimizer(algorithm, updater, pairs, [*made.values()])
    scope.handles.bind(command.result, optimizer)
    for handle, storage in made.items():
        if handle:
            scope.handles.bind(handle, storage)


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
