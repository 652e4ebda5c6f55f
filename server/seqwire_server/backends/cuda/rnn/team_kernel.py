"""One compiled variant of kernels/rnn_forward.cu or rnn_backward.cu, and how to launch it."""

import functools
from typing import Any

import cupy
from cuda.bindings import driver

from seqwire_server.backends.cuda.capability import shared_limit
from seqwire_server.backends.cuda.compiler import MAX_MODULES, compile_together, module
from seqwire_server.backends.cuda.sources import blocks
from seqwire_server.backends.interface import Array
from seqwire_server.backends.interface.packing import Packing

_THREADS = 256


class TeamKernel:
    """
    Attributes:
        capacity: how many teams the device runs at once, with a multiprocessor for each block.
            0 if the variant does not fit.
    """

    def __init__(self, name: str, **macros: Any) -> None:
        self._module = module(f"{name}.cu", **macros)
        self._kernel = self._module.get_function(name)
        self._size = 2 * blocks(macros["HIDDEN"], 64)
        self._shared_bytes = self._constant("shared_bytes")
        self._buffer_bytes = 0 if macros["CLUSTER"] else self._constant("buffer_bytes")
        limits = cupy.cuda.Device().attributes
        self.capacity = 0
        if self._shared_bytes <= shared_limit(limits["MaxSharedMemoryPerBlockOptin"]):
            self._kernel.max_dynamic_shared_size_bytes = self._shared_bytes
            self.capacity = limits["MultiProcessorCount"] // self._size
            if macros["CLUSTER"]:
                self.capacity = min(self.capacity, self._clusters_at_once())

    def __call__(self, teams: int, stride: int, packing: Packing, *rest: "Array | int") -> None:
        if not self._buffer_bytes:
            arguments = (packing.table, packing.batch, 0, stride, None, *rest)
            self._kernel(
                (teams * self._size,), (_THREADS,), arguments, shared_mem=self._shared_bytes
            )
            return
        for first in range(0, teams, self.capacity):
            count = min(self.capacity, teams - first)
            buffers = cupy.empty(count * self._buffer_bytes, cupy.uint8)
            buffers.fill(0)
            self._kernel.kernel(
                (count * self._size,),
                (_THREADS,),
                (packing.table, packing.batch, first, stride, buffers, *rest),
                shared_mem=self._shared_bytes,
                enable_cooperative_groups=True,
            )

    def _constant(self, name: str) -> int:
        return int(cupy.ndarray((), cupy.int32, self._module.get_global(name)))

    def _clusters_at_once(self) -> int:
        function = driver.CUfunction(self._kernel.kernel.ptr)
        allow_16 = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        _checked(driver.cuFuncSetAttribute(function, allow_16, 1))
        launch = driver.CUlaunchConfig()
        launch.gridDimX, launch.gridDimY, launch.gridDimZ = self._size, 1, 1
        launch.blockDimX, launch.blockDimY, launch.blockDimZ = _THREADS, 1, 1
        launch.sharedMemBytes = self._shared_bytes
        return int(_checked(driver.cuOccupancyMaxActiveClusters(function, launch))[0])


team_kernel = functools.lru_cache(MAX_MODULES)(TeamKernel)


@functools.lru_cache(MAX_MODULES)
def compile_teams(tiles: tuple[int, ...], **macros: Any) -> None:
    """Both passes, for each of those numbers of tiles."""
    files = "rnn_forward.cu", "rnn_backward.cu"
    compile_together(module(file, **macros, TILES=count) for file in files for count in tiles)


def _checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    if returned[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver reported {returned[0].name}")
    return returned[1:]
