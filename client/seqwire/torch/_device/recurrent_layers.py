"""The server's recurrent layers, on which PyTorch's run.

PyTorch's operations name weights, and no module. So one layer serves all passes with its settings,
and each pass copies its own weights in. A layer lives as long as any parameter that has lately
used it, or any pass that may still run backward.
"""

import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqwire._rnn.layer import Rnn
from seqwire._shared.operations import TABLE
from seqwire._shared.settings.rnn import RnnSettings
from seqwire._tensor.calls import send
from seqwire._tensor.references import Held
from seqwire.torch._device import lists, memory
from seqwire.torch._device.caching import cached
from seqwire.torch._device.calls import from_native, native
from seqwire.torch._device.state import STATE

MAX_KEPT = 4  # For each module, such as one for training and one for evaluation.

_lock = threading.RLock()  # From a pass's first command to its last.
_layers: "weakref.WeakValueDictionary[Any, Layer]" = weakref.WeakValueDictionary()
_kept: "weakref.WeakKeyDictionary[memory.Allocation, deque[Layer]]" = weakref.WeakKeyDictionary()
_kept_for_computed_weights: "deque[Layer]" = deque(maxlen=MAX_KEPT)

_join = cached(
    "the backward pass of a recurrent layer",
    lambda given, dtype: torch.cat([x.view(-1) for x in given]).to(dtype),
)


class Layer:
    def __init__(self, settings: RnnSettings) -> None:
        self.rnn: Rnn[Any] = Rnn(STATE.session, **vars(settings))
        with torch.inference_mode(False):  # It may outlive that mode.
            self.weights = [*map(from_native, self.rnn._state.values())]
            self.gradients = [*map(from_native, self.rnn._gradients.values())]
        self._loads = 0

    @property
    def contents(self) -> tuple[int, int]:
        """It changes when weights are loaded, and when a load may have been skipped."""
        return self._loads, len(self.rnn._link.skipped)

    def load(self, weights: Sequence[Tensor]) -> tuple[int, int]:
        torch._foreach_copy_(self.weights, list(weights))
        self._loads += 1
        return self.contents


class Pass:
    """A forward pass, and what the server has saved for its backward pass.

    Attributes:
        outputs: y, with its padding, h and c, until they are taken.
    """

    def __init__(
        self,
        settings: RnnSettings,
        inputs: Sequence[Any],
        lengths: NDArray[np.int64] | None,
        seed: int | None,
        training: bool,
    ) -> None:
        """`inputs` are x, h, c and the weights. With `lengths`, x is packed."""
        x, h, c, *weights = inputs
        frames = None if lengths is None else int(lengths[0])
        with _lock:
            self._layer = layer = _layer_for(settings, weights)
            self._contents = layer.load(weights)
            if seed is not None:
                layer.rnn._set_random_state(seed)
            given = native(x), lengths, *map(_native, (h, c)), training, frames
            *outputs, run = layer.rnn._call("rnn_forward", *given)
        self.outputs: list[Any] = [each if each is None else from_native(each) for each in outputs]
        self._run: Held = run

    def backward(
        self, weights: Sequence[Tensor], upstream: Sequence[Any], retain: bool, for_weights: bool
    ) -> list[Any]:
        """The gradients for x, with its padding, for h and c, and for the weights."""
        layer = self._layer
        with _lock:
            if layer.contents != self._contents:
                self._contents = layer.load(weights)
            if for_weights:
                torch._foreach_zero_(layer.gradients)
            given = self._run, *map(_native, upstream), retain, True
            found = send(layer.rnn._link, TABLE["rnn_backward"], given, {})
            sums: Sequence[Tensor | None] = [None] * len(weights)
            if for_weights:
                joined = _join(layer.gradients, weights[0].dtype)
                sums = lists.cut(joined, [each.shape for each in weights])
        return [*(each if each is None else from_native(each) for each in found), *sums]


def _native(tensor: Tensor | None) -> Any:
    return None if tensor is None else native(tensor)


def _layer_for(settings: RnnSettings, weights: Sequence[Tensor]) -> Layer:
    key = *STATE.period, *vars(settings).values()
    if (layer := _layers.get(key)) is None:
        _forget_all_but(key[:2])
        layer = _layers[key] = Layer(settings)
    owner = next((each for each in weights if isinstance(each, torch.nn.Parameter)), None)
    kept = _kept_for_computed_weights
    if owner is not None:
        kept = _kept.setdefault(memory.allocation_of(owner), deque(maxlen=MAX_KEPT))
    if layer in kept:
        kept.remove(layer)
    kept.append(layer)
    return layer


def _forget_all_but(period: tuple[Any, ...]) -> None:
    if any(key[:2] != period for key in _layers):
        for each in (_layers, _kept, _kept_for_computed_weights):
            each.clear()
