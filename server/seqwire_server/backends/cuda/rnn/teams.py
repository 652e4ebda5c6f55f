"""The recurrence on the tensor cores: see kernels/rnn_team.cuh."""

from collections.abc import Hashable

import cupy

from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.cuda.rnn.team_kernel import TeamKernel, team_kernel
from seqwire_server.backends.cuda.sources import blocks, type_macros
from seqwire_server.backends.interface import Array
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import Report, States, Weights
from seqwire_server.backends.rnn.products import RowGradients, Trace

TILES = (1, 2, 4)  # How many times 8 sequences a team may take.

# A model of a team's time, in units of one tile's work on one frame.
_FRAME_OVERHEAD = {"cluster": 0.4, "grid": 1.5}
_START_OVERHEAD = 6.0  # Loading the weights.


class TeamRecurrence:
    """See `Recurrence`. The variant is "cluster" or "grid"."""

    def __init__(self, settings: RnnSettings, variant: str, reason: str) -> None:
        self.report = Report("fused", variant, reason, settings.dtype)
        self._settings = settings
        self._kernels: dict[tuple[str, int], TeamKernel] = {}
        self.capacity = min(self._kernel(name, 1).capacity for name in ("forward", "backward"))

    def launches(self, packing: Packing) -> Hashable:
        return self._plan("forward", packing), self._plan("backward", packing)

    def forward(
        self, packing: Packing, weights: Weights, trace: Trace, states: States, y: Array
    ) -> None:
        launch, groups = self._plan("forward", packing)
        own = weights.weight_hh, weights.bias_ih, weights.bias_hh
        launch(groups * self._settings.directions, packing, *own, *trace[:3], *states, y)

    def backward(
        self,
        packing: Packing,
        weights: Weights,
        trace: Trace,
        states: States,
        dy: Array,
        found: RowGradients,
    ) -> tuple[Array, Array]:
        launch, groups = self._plan("backward", packing)
        ih_sums = cupy.empty((groups * 8, found.ih.shape[1]), cupy.float32)
        hh_sums = ih_sums if found.hh is found.ih else cupy.empty(ih_sums.shape, cupy.float32)
        arrays = weights.weight_hh, *trace[:3], *states, dy, *found[:2], ih_sums, hh_sums
        launch(groups * self._settings.directions, packing, *arrays)
        return ih_sums, hh_sums

    def _plan(self, name: str, packing: Packing) -> tuple[TeamKernel, int]:
        """The kernel with the best number of tiles that fits, and the number of groups."""
        options = list(TILES)
        if blocks(packing.batch, 8) * self._settings.directions > self.capacity:
            options.sort(key=lambda tiles: self._cost(packing, tiles))
        tiles = next(tiles for tiles in options if self._kernel(name, tiles).capacity)
        return self._kernel(name, tiles), blocks(packing.batch, 8 * tiles)

    def _cost(self, packing: Packing, tiles: int) -> float:
        """Estimate how long all teams take, longest first and `capacity` at a time."""
        per_frame = tiles + _FRAME_OVERHEAD[self.report.variant]
        frames = packing.lengths[:: 8 * tiles].repeat(self._settings.directions)
        times = _START_OVERHEAD + per_frame * frames
        firsts = times[:: self.capacity]
        if self.report.variant == "grid":  # One launch after another.
            return float(firsts.sum())
        # A cluster starts as soon as another ends. Some place must take one from every round.
        return float(max(times[0], times.sum() / self.capacity, len(firsts) * firsts[-1]))

    def _kernel(self, name: str, tiles: int) -> TeamKernel:
        if (name, tiles) not in self._kernels:
            settings = self._settings
            self._kernels[name, tiles] = team_kernel(
                f"rnn_{name}",
                **type_macros(settings.dtype),
                Cell=settings.cell.title(),
                HIDDEN=settings.hidden_size,
                DIRECTIONS=settings.directions,
                TILES=tiles,
                CLUSTER=int(self.report.variant == "cluster"),
            )
        return self._kernels[name, tiles]
