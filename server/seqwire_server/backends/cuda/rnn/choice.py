"""Which engine runs a batch. The rule reads settings and shapes, never a clock, so the same
input gives the same bytes in every run. docs/performance.md has the figures behind it."""

import functools
import os
from collections.abc import Callable

import cupy

from seqwire._shared.settings.rnn import RnnSettings
from seqwire.errors import UnsupportedError
from seqwire_server.backends.cuda.blas import Blas
from seqwire_server.backends.cuda.capability import in_effect
from seqwire_server.backends.cuda.cudnn.engine import MAX_FRAMES, CudnnEngine
from seqwire_server.backends.cuda.rnn.general import GeneralRecurrence
from seqwire_server.backends.cuda.rnn.projection import ProjectedRecurrence
from seqwire_server.backends.cuda.rnn.teams import TeamRecurrence
from seqwire_server.backends.interface import Backend
from seqwire_server.backends.interface.packing import Packing
from seqwire_server.backends.interface.rnn import Engine, Parameters
from seqwire_server.backends.rnn.products import ProductEngine, Recurrence

MAX_CLUSTER_HIDDEN = 512  # Sixteen blocks.
MAX_GRID_HIDDEN = 1280  # An LSTM's weights fill most of a block's registers and shared memory.

# The general kernel beats cuDNN's many launches while its weights are few and its blocks all run
# at once.
MAX_QUICK_GENERAL_HIDDEN = 256
MAX_QUICK_GENERAL_SEQUENCES = 512  # Counted once for each direction.


def engines(
    backend: Backend, blas: Blas, settings: RnnSettings, parameters: Parameters
) -> Callable[[Packing], Engine]:
    """See `Backend.rnn_engines`."""

    def fused(recurrence: Recurrence) -> Engine:
        return ProductEngine(backend, settings, parameters, recurrence)

    def only(engine: Engine) -> Callable[[Packing], Engine]:
        return lambda _: engine

    if settings.engine == "cudnn":
        return only(CudnnEngine(backend, settings, parameters, "it was asked for"))
    teams = _teams(backend, settings)
    if not isinstance(teams, str):
        return only(
            fused(ProjectedRecurrence(backend, blas, teams) if settings.proj_size else teams)
        )
    general = fused(GeneralRecurrence(settings, teams))
    if settings.engine == "fused":
        return only(general)

    @functools.cache
    def cudnn() -> Engine:
        try:
            return CudnnEngine(backend, settings, parameters, teams)
        except UnsupportedError as error:
            return fused(GeneralRecurrence(settings, f"{teams}, and {error}"))

    def pick(packing: Packing) -> Engine:
        quick = (
            settings.hidden_size <= MAX_QUICK_GENERAL_HIDDEN
            and packing.batch * settings.directions <= MAX_QUICK_GENERAL_SEQUENCES
        )
        return general if quick or packing.longest > MAX_FRAMES else cudnn()

    return pick


def _teams(backend: Backend, settings: RnnSettings) -> TeamRecurrence | str:
    """The recurrence on the tensor cores, or why there is none."""
    capability = in_effect(int(cupy.cuda.Device().compute_capability))
    if settings.dtype == "float64" or settings.precision == "exact":
        return "float64 and precision='exact' rule out the tensor-core kernels"
    if settings.hidden_size > MAX_GRID_HIDDEN:
        return f"the tensor-core kernels take hidden sizes up to {MAX_GRID_HIDDEN}"
    if capability < 80:
        return "the tensor-core kernels need compute capability 8.0"

    if settings.hidden_size > MAX_CLUSTER_HIDDEN:
        why_grid = f"a cluster takes hidden sizes up to {MAX_CLUSTER_HIDDEN}"
    elif capability != 90:
        why_grid = "the cluster kernel is for compute capability 9.0"
    elif os.environ.get("SEQWIRE_NO_CLUSTERS") == "1":
        why_grid = "SEQWIRE_NO_CLUSTERS is set"
    else:
        clusters = TeamRecurrence(
            backend, settings, "cluster", "the recurrent weights fit in one cluster"
        )
        if clusters.capacity:
            return clusters
        why_grid = "this part of the GPU is too small for a cluster"
    grid = TeamRecurrence(backend, settings, "grid", why_grid)
    return grid if grid.capacity else "the recurrent weights do not fit on this GPU's chip"
