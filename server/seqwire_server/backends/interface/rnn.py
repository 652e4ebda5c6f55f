"""What a recurrent engine is given, and what it must do."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from seqwire._shared.checks import sum_dtype
from seqwire._shared.operations.parameters import Array
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.interface.arrays import Arrays
from seqwire_server.backends.interface.packing import Packing


class Tape(Protocol):
    """What a forward pass keeps for its backward pass."""

    @property
    def nbytes(self) -> int:
        """The device memory that it holds, beyond tensors that are counted already."""


class Weights(NamedTuple):
    """One layer's parameters or gradients, each with a first axis of D. Absent ones are None."""

    weight_ih: Array
    weight_hh: Array
    bias_ih: Array = None
    bias_hh: Array = None
    weight_hr: Array = None


class Parameters:
    """The weights of all layers. Both directions lie side by side, so one product serves both.

    Attributes:
        version: moves whenever the values may have changed.
    """

    def __init__(self, backend: Arrays, settings: RnnSettings) -> None:
        def zeros(layer: int) -> Weights:
            shapes, dtype = settings.layer_shapes(layer), sum_dtype(settings.dtype)
            return Weights(
                **{n: backend.zeros((settings.directions, *shapes[n]), dtype) for n in shapes}
            )

        self.values = [zeros(layer) for layer in range(settings.num_layers)]
        self.gradients = [zeros(layer) for layer in range(settings.num_layers)]
        self.version = 0
        self._settings = settings

    def by_name(self, layers: list[Weights]) -> dict[str, Array]:
        """The values or the gradients, one direction at a time, under PyTorch's names."""
        return {
            name + suffix: getattr(weights, name)[direction]
            for layer, weights in enumerate(layers)
            for direction, suffix in enumerate(self._settings.suffixes(layer))
            for name in self._settings.layer_shapes(layer)
        }


class States(NamedTuple):
    """h and c, or their gradients. Either may be None."""

    h: Array
    c: Array

    def cut(self, rows: slice) -> "States":
        return States(self.h[rows], None if self.c is None else self.c[rows])

    def by_layer(self, directions: int) -> list["States"]:
        h, c = self
        return [
            States(h[n : n + directions], None if c is None else c[n : n + directions])
            for n in range(0, len(h), directions)
        ]


def folded_bytes(settings: RnnSettings) -> int:
    """The scratch in which an engine may fold a layer's projection into its recurrent weights."""
    numbers = settings.directions * settings.gates * settings.hidden_size**2
    return 4 * numbers * bool(settings.proj_size and settings.precision == "fast")


def stages(settings: RnnSettings) -> list[range]:
    """The runs of layers that an engine takes at once. Dropout comes between them."""
    layers = range(settings.num_layers)
    return [layers[n : n + 1] for n in layers] if settings.dropout else [layers]


@dataclass
class Report:
    """An engine's part of `RnnState` in the protocol."""

    engine: str
    variant: str
    reason: str
    dtype: str
    repacks: int = 0
    weight_space_bytes: int = 0
    persistent: str = "unused"
    slots: list[dict[str, Any]] = field(default_factory=list)
    slot_hits: int = 0
    slot_misses: int = 0
    slot_evictions: int = 0
    graph_replays: int = 0


class Engine(Protocol):
    """Runs consecutive layers over a batch that has rows, which are of the type `report.dtype`.

    Each layer has states [D, N, P or H] of that type too, in the order of the batch. A forward
    pass turns the initial ones into the final ones, in place, and a backward pass turns the
    gradients for the final ones into those for the initial ones.
    """

    report: Report

    def launches(self, packing: Packing) -> Hashable:
        """What decides its launches in a graph, beyond the batch's sizes."""

    def fits_a_graph(self, packing: Packing) -> bool:
        """Whether a training step's graph, which cannot pause, may hold its launches. If not, it
        is given no rows but the batch's own."""

    def forward(
        self, packing: Packing, layers: range, x: Array, states: list[States], training: bool
    ) -> tuple[Array, Tape | None]:
        """Return y [R, D * P], which the next call may overwrite, and in training a tape."""

    def backward(
        self, packing: Packing, tape: Any, dy: Array, states: list[States], retain: bool
    ) -> Array:
        """Add to the gradients, and return the one for x. `retain` keeps the tape usable."""
