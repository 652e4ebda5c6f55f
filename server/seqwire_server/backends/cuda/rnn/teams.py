"""The recurrence on the tensor cores: see kernels/rnn_team.cuh."""

import functools
from collections.abc import Hashable
from typing import NamedTuple

import cupy
import numpy as np

from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.cuda.rnn.team_kernel import TeamKernel, compile_teams, team_kernel
from seqwire_server.backends.cuda.sources import blocks, type_macros
from seqwire_server.backends.interface import Array
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import Report, States, Weights
from seqwire_server.backends.rnn.products import RowGradients, Trace

# How many times 8 sequences a team may take.
TILES = {"cluster": (1, 2, 4, 5), "grid": (1, 2, 4)}
_MAX_GRID_UNITS = 2048  # The hidden size times those tiles. With more, the exchange outgrows L2.
_MIN_TEAM_SEQUENCES = 4  # A grid's frame gets no quicker with fewer sequences in a team.

# A model of a team's time, in units of one tile's work on one frame.
_FRAME_OVERHEAD = {"cluster": 0.4, "grid": 1.0}
_START_OVERHEAD = 12.0  # Loading the weights.


class _Plan(NamedTuple):
    """A kernel, the number of groups of sequences, and their stride as in `Role`."""

    kernel: TeamKernel
    groups: int
    stride: int


class TeamRecurrence:
    """See `Recurrence`. The variant is "cluster" or "grid". It leaves any projection out."""

    def __init__(self, settings: RnnSettings, variant: str, reason: str) -> None:
        self.report = Report("fused", variant, reason, settings.dtype)
        self._settings = settings
        self._kernels: dict[tuple[str, int], TeamKernel] = {}
        self.capacity = min(self._kernel(name, 1).capacity for name in ("forward", "backward"))
        self._tiles = tuple(
            tiles
            for tiles in TILES[variant]
            if variant == "cluster" or tiles * settings.hidden_size <= _MAX_GRID_UNITS
        )

    def launches(self, packing: Packing) -> Hashable:
        return self._plan("forward", packing), self._plan("backward", packing)

    def forward(
        self, packing: Packing, weights: Weights, trace: Trace, states: States, y: Array
    ) -> None:
        launch, groups, stride = self._plan("forward", packing)
        own = weights.weight_hh, weights.bias_ih, weights.bias_hh
        launch(groups * self._settings.directions, stride, packing, *own, *trace[:3], *states, y)

    def backward(
        self,
        packing: Packing,
        weights: Weights,
        trace: Trace,
        states: States,
        dy: Array,
        found: RowGradients,
    ) -> tuple[Array, Array]:
        launch, groups, stride = self._plan("backward", packing)
        ih_sums = cupy.empty((groups * 8, found.ih.shape[1]), cupy.float32)
        hh_sums = ih_sums if found.hh is found.ih else cupy.empty(ih_sums.shape, cupy.float32)
        arrays = weights.weight_hh, *trace[:3], *states, dy, *found[:2], ih_sums, hh_sums
        launch(groups * self._settings.directions, stride, packing, *arrays)
        return ih_sums, hh_sums

    def _plan(self, name: str, packing: Packing) -> _Plan:
        """Take the best number of tiles that fits."""
        variant, directions = self.report.variant, self._settings.directions
        options = self._tiles
        if blocks(packing.batch, 8) * directions > self.capacity:
            lengths = packing.lengths[::8].tobytes()
            options = _quickest_first(options, variant, self.capacity, directions, lengths)
        tiles = next(tiles for tiles in options if self._kernel(name, tiles).capacity)
        groups, stride = blocks(packing.batch, 8 * tiles), 1
        if variant == "grid":  # A launch lasts as long as its slowest team, so they share evenly.
            room, left_over = divmod(self.capacity, directions)
            if groups <= room:
                groups = stride = min(room, blocks(packing.batch, _MIN_TEAM_SEQUENCES))
            elif not left_over:
                groups, stride = blocks(groups, room) * room, room
        return _Plan(self._kernel(name, tiles), groups, stride)

    def _kernel(self, name: str, tiles: int) -> TeamKernel:
        if (name, tiles) not in self._kernels:
            settings = self._settings
            macros = type_macros(settings.dtype) | {
                "Cell": settings.cell.title(),
                "HIDDEN": settings.hidden_size,
                "DIRECTIONS": settings.directions,
                "CLUSTER": int(self.report.variant == "cluster"),
            }
            # Large batches change their number of tiles with their lengths.
            compile_teams(self._tiles[1:] if tiles > 1 else (1,), **macros)
            self._kernels[name, tiles] = team_kernel(f"rnn_{name}", **macros, TILES=tiles)
        return self._kernels[name, tiles]


@functools.lru_cache(16)  # Each layer asks, in both passes.
def _quickest_first(
    options: tuple[int, ...], variant: str, capacity: int, directions: int, lengths: bytes
) -> tuple[int, ...]:
    """Sort numbers of tiles by an estimate of all teams' time, given each tile's first length."""

    def cost(tiles: int) -> float:
        frames = np.frombuffer(lengths, np.int64)[::tiles].repeat(directions)
        rounds = np.zeros((blocks(len(frames), capacity), capacity))
        rounds.flat[: len(frames)] = _START_OVERHEAD + (tiles + _FRAME_OVERHEAD[variant]) * frames
        if variant == "grid":  # One launch after another.
            return float(rounds[:, 0].sum())
        # A cluster starts as soon as another ends, so each round reverses the last one's order.
        return float((rounds[::2].sum(0) + rounds[1::2].sum(0)[::-1]).max())

    return tuple(sorted(options, key=cost))
