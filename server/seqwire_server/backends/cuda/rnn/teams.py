"""The recurrence on the tensor cores: see kernels/rnn_team.cuh."""

import functools
from collections.abc import Hashable
from typing import NamedTuple

import cupy
import numpy as np

from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends.cuda.rnn.team_kernel import TeamKernel, compile_teams, team_kernel
from seqwire_server.backends.cuda.slicing import Slices
from seqwire_server.backends.cuda.sources import blocks, type_macros
from seqwire_server.backends.interface import Array, Backend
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
_UNIT_SECONDS, _HIDDEN_SECONDS = 3e-7, 1e-9  # That unit, and what each hidden unit adds to it.


class _Plan(NamedTuple):
    """The tiles of a team, the number of groups of sequences, and their stride as in `Role`."""

    tiles: int
    groups: int
    stride: int
    frame_seconds: float


class _Plans(NamedTuple):
    forward: _Plan
    backward: _Plan


class TeamRecurrence:
    """See `Recurrence`. The variant is "cluster" or "grid". It leaves any projection out."""

    def __init__(self, backend: Backend, settings: RnnSettings, variant: str, reason: str) -> None:
        self.report = Report("fused", variant, reason, settings.dtype)
        self._backend = backend
        self._settings = settings
        self._kernels: dict[tuple[str, int, bool], TeamKernel] = {}
        self._last: tuple[Hashable, _Plans] | None = None
        self.capacity = min(self._kernel(name, 1).capacity for name in ("forward", "backward"))
        self._tiles = tuple(
            tiles
            for tiles in TILES[variant]
            if variant == "cluster" or tiles * settings.hidden_size <= _MAX_GRID_UNITS
        )

    def launches(self, packing: Packing) -> Hashable:
        return self._plans(packing)

    def seconds(self, packing: Packing) -> float:
        return packing.longest * self._plans(packing).forward.frame_seconds

    def forward(
        self, packing: Packing, weights: Weights, trace: Trace, states: States, y: Array
    ) -> None:
        own = weights.weight_hh, weights.bias_ih, weights.bias_hh, *trace[:3]
        self._launch("forward", self._plans(packing).forward, packing, own, states, (y,))

    def backward(
        self,
        packing: Packing,
        weights: Weights,
        trace: Trace,
        states: States,
        dy: Array,
        found: RowGradients,
    ) -> tuple[Array, Array]:
        plan = self._plans(packing).backward
        ih_sums = cupy.empty((plan.groups * 8, found.ih.shape[1]), cupy.float32)
        hh_sums = ih_sums if found.hh is found.ih else cupy.empty(ih_sums.shape, cupy.float32)
        before, after = (weights.weight_hh, *trace[:3]), (dy, *found[:2], ih_sums, hh_sums)
        self._launch("backward", plan, packing, before, states, after)
        return ih_sums, hh_sums

    def _launch(
        self,
        name: str,
        plan: _Plan,
        packing: Packing,
        before: tuple[Array, ...],
        states: States,
        after: tuple[Array, ...],
    ) -> None:
        """The kernel's arrays are those `before` the states, the states, and those `after`."""
        backend, carried = self._backend, states
        slices = Slices(0 if backend.is_capturing else packing.longest, plan.frame_seconds)
        if is_sliced := slices.are_several:
            carried = States(*(x if x is None else backend.convert(x, "float32") for x in states))
        launch = self._kernel(name, plan.tiles, is_sliced)
        teams = plan.groups * self._settings.directions
        for steps in slices.in_turn():
            launch(teams, plan.stride, packing, *before, *carried, *after, *steps)
        for state, wide in zip(states, carried, strict=True):
            if state is not wide:
                backend.copy_to_first(state, backend.convert(wide, self.report.dtype))

    def _plans(self, packing: Packing) -> _Plans:
        batch, options, directions = packing.batch, self._tiles, self._settings.directions
        if blocks(batch, 8) * directions > self.capacity:
            variant, lengths = self.report.variant, packing.lengths[::8].tobytes()
            options = _quickest_first(options, variant, self.capacity, directions, lengths)
        if self._last is None or self._last[0] != (batch, options):
            plans = _Plans(*(self._plan(name, batch, options) for name in _Plans._fields))
            self._last = (batch, options), plans
        return self._last[1]

    def _plan(self, name: str, batch: int, options: tuple[int, ...]) -> _Plan:
        """Take the first of those numbers of tiles that fits."""
        variant, directions = self.report.variant, self._settings.directions
        tiles = next(tiles for tiles in options if self._kernel(name, tiles).capacity)
        groups, stride = blocks(batch, 8 * tiles), 1
        if variant == "grid":  # A launch lasts as long as its slowest team, so they share evenly.
            room, left_over = divmod(self.capacity, directions)
            if groups <= room:
                groups = stride = min(room, blocks(batch, _MIN_TEAM_SEQUENCES))
            elif not left_over:
                groups, stride = blocks(groups, room) * room, room
        units = blocks(groups * directions, self.capacity) * (tiles + _FRAME_OVERHEAD[variant])
        unit_seconds = _UNIT_SECONDS + self._settings.hidden_size * _HIDDEN_SECONDS
        return _Plan(tiles, groups, stride, units * unit_seconds)

    def _kernel(self, name: str, tiles: int, is_sliced: bool = False) -> TeamKernel:
        if (key := (name, tiles, is_sliced)) not in self._kernels:
            settings = self._settings
            macros = type_macros(settings.dtype) | {
                "Cell": settings.cell.title(),
                "HIDDEN": settings.hidden_size,
                "DIRECTIONS": settings.directions,
                "CLUSTER": int(self.report.variant == "cluster"),
                "SLICED": int(is_sliced),
            }
            # Large batches change their number of tiles with their lengths.
            compile_teams(self._tiles[1:] if tiles > 1 else (1,), **macros)
            self._kernels[key] = team_kernel(f"rnn_{name}", **macros, TILES=tiles)
        return self._kernels[key]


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
