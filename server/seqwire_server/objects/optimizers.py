"""An optimiser, which runs the steps of `operations/optimizers.py`."""

import itertools
from collections import Counter

from seqwire._shared.checks import invalid
from seqwire._shared.operations.optimizers import OPTIMIZER
from seqwire._shared.settings.optimizers import Group, Settings, decode_groups
from seqwire_server.backends import Updater
from seqwire_server.objects.launches import Launch
from seqwire_server.objects.tensors import Resident, Resource, Storage, Value


class Optimizer(Resource):
    noun = OPTIMIZER

    def __init__(
        self,
        algorithm: str,
        updater: Updater,
        pairs: list[tuple[Resident, Resident]],
        state: list[Storage],
    ) -> None:
        self.settings = algorithm  # All else comes with each step.
        self._updater = updater
        self._pairs = [(value.storage, gradient.storage) for value, gradient in pairs]
        self._gradients = [gradient for _, gradient in self._pairs]
        self._state = state
        self._zeroed = [-1] * len(pairs)  # Each gradient's version after the last step.
        covered: Counter[Storage] = Counter()
        for _, gradient in pairs:
            covered[gradient.storage] += gradient.array.size
        # A step zeroes every element of these, so other optimisers may then skip them too.
        self._whole = [storage for storage, size in covered.items() if size == storage.array.size]

    def step(self, settings: Settings, table: Value | None) -> Launch:
        """Update the values whose gradients were written, and give the norm. `table` has the
        groups, if there are several."""
        groups = [Group(count := len(self._pairs), settings)]
        if table is not None:
            groups = decode_groups(table.host(), settings)
            if (total := sum(group.size for group in groups)) != count:
                raise invalid("groups", f"for {total} values", f"for the optimiser's {count}")
        written = [
            each.reset_version != each.version != zeroed
            for each, zeroed in zip(self._gradients, self._zeroed, strict=True)
        ]
        work = self._updater.step(groups, written)
        return Launch(work, owner=self, after=lambda: self._note_step(written))

    def _note_step(self, written: list[bool]) -> None:
        for value, gradient in itertools.compress(self._pairs, written):
            value.version += 1
            gradient.version += 1
        for storage in self._state:
            storage.version += 1
        self._zeroed = [each.version for each in self._gradients]
        for storage in self._whole:
            storage.reset_version = storage.version
