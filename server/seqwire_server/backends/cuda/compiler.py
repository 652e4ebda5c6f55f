"""Kernels, compiled by NVRTC at first use and then cached in memory and by CuPy on disk."""

import functools
from typing import Any

import cupy

from seqwire_server.backends.cuda.sources import OPTIONS, source, type_macros

MAX_MODULES = 256  # Kept loaded for reuse, beyond those that a live layer holds.


@functools.lru_cache(MAX_MODULES)
def module(file: str, **macros: object) -> Any:
    return cupy.RawModule(code=source(file, **macros), options=OPTIONS)


@functools.cache
def kernel(file: str, name: str, dtype: Any = None, **macros: object) -> Any:
    """A kernel, for activations of the NumPy type `dtype` if the file has any."""
    types = {} if dtype is None else type_macros(dtype.name)
    return module(file, **types, **macros).get_function(name)
