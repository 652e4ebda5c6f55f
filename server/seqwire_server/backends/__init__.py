"""The arithmetic. It takes checked arguments, and knows no protobuf.

`interface` says what a backend provides, and `cpu` and `cuda` provide it. The other modules here
are written once, on top of that interface.
"""

import importlib.util
import logging

import numpy as np

from seqwire.errors import UnavailableError
from seqwire_server.backends.cuda.cache import ensure_kernel_cache
from seqwire_server.backends.interface import (
    NUMPY_DTYPES,
    Array,
    Backend,
    Pending,
    Replay,
    Slot,
    Updater,
)

__all__ = [
    "NUMPY_DTYPES",
    "Array",
    "Backend",
    "Pending",
    "Replay",
    "Slot",
    "Updater",
    "open_backend",
]

log = logging.getLogger(__name__)


def open_backend(name: str, device: int) -> Backend:
    """Open "cuda", "cpu" or "auto", for use on the calling thread."""
    np.seterr(all="ignore")  # Infinity and NaN are results like any other.
    if name != "cpu":
        try:
            return _open_cuda(device)
        except UnavailableError as error:
            if name == "cuda":
                raise
            log.warning("using the CPU, since %s", error)
    from seqwire_server.backends.cpu import CpuBackend

    return CpuBackend()


def _open_cuda(device: int) -> Backend:
    try:
        if importlib.util.find_spec("cupy"):
            ensure_kernel_cache()
        from seqwire_server.backends.cuda.backend import CudaBackend

        return CudaBackend(device)
    except ModuleNotFoundError as error:
        raise UnavailableError(
            f"CUDA support is not installed ({error}); the extra `cuda12` or `cuda13` has it"
        ) from error
    except Exception as error:  # The driver, CuPy, NVRTC and cuBLAS each have their own.
        raise UnavailableError(f"GPU {device} cannot be used: {error}") from error
