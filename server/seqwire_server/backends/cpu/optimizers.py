"""Adam and SGD in NumPy."""

import math
from collections.abc import Sequence

import numpy as np

from seqwire._shared.settings.optimizers import Group, Settings, SgdSettings
from seqwire._shared.slices import pause
from seqwire_server.backends.interface import Array, Slot
from seqwire_server.backends.interface.work import Work


class CpuUpdater:
    def __init__(self, slots: Sequence[Slot], steps: Array, skipped: Array) -> None:
        self._slots, self._steps, self._skipped = slots, steps, skipped

    def step(self, groups: Sequence[Group], written: Sequence[bool]) -> Work:
        return Work(lambda _: (self._step(groups, written),))

    def _step(self, groups: Sequence[Group], written: Sequence[bool]) -> Array:
        slots = {index: slot for index, slot in enumerate(self._slots) if written[index]}
        gradients = [slot.gradient for slot in slots.values()]
        norm = math.sqrt(sum(np.square(gradient, dtype=np.float64).sum() for gradient in gradients))
        if math.isfinite(norm):
            self._steps += 1
            self._skipped += np.logical_not(written)
            by_slot = [settings for size, settings in groups for _ in range(size)]
            for index, slot in slots.items():
                pause()
                settings = by_slot[index]
                limit = math.inf if settings.max_grad_norm is None else settings.max_grad_norm
                # A client can write anything to the counts.
                steps = max(int(self._steps) - int(self._skipped[index]), 1)
                _update(slot, settings, steps, clip=min(1.0, limit / (norm + 1e-6)))
        for gradient in gradients:
            gradient[...] = 0
        return np.array(norm)


def _update(slot: Slot, settings: Settings, steps: int, clip: float) -> None:
    value, gradient = slot.value, slot.gradient * clip
    if settings.decoupled:
        value *= 1 - settings.lr * settings.weight_decay
    elif settings.weight_decay:
        gradient += settings.weight_decay * value

    if isinstance(settings, SgdSettings):
        (velocity,) = slot.moments
        if settings.momentum:  # Without any, the buffer stays as it is.
            velocity *= settings.momentum
            velocity += gradient
        value -= settings.lr * (velocity if settings.momentum else gradient)
        return

    mean, square = slot.moments
    mean *= settings.beta1
    mean += (1 - settings.beta1) * gradient
    square *= settings.beta2
    square += (1 - settings.beta2) * gradient * gradient
    spread = np.sqrt(square) / math.sqrt(1 - settings.beta2**steps) + settings.eps
    value -= settings.lr / (1 - settings.beta1**steps) * mean / spread
