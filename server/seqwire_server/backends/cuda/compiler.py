"""Kernels, compiled by NVRTC at first use and then cached in memory and by CuPy on disk."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cupy
from cupy_backends.cuda.libs import nvrtc

from seqwire_server.backends.cuda.sources import OPTIONS, source, type_macros

MAX_MODULES = 256  # Kept loaded for reuse, beyond those that a live layer holds.


def compile_on_helpers(wait: Callable[[Future[Any]], None]) -> None:
    """From now on NVRTC runs on other threads, for CuPy's own kernels too, while the caller is in
    `wait`. That part of compiling takes the time, and does not touch the device."""
    helpers, compile_program = ThreadPoolExecutor(None, "seqwire-nvrtc"), nvrtc.compileProgram

    def compile_elsewhere(*arguments: object) -> None:
        wait(compiled := helpers.submit(compile_program, *arguments))
        compiled.result()

    nvrtc.compileProgram = compile_elsewhere


@functools.lru_cache(MAX_MODULES)
def module(file: str, **macros: object) -> Any:
    return cupy.RawModule(code=source(file, **macros), options=OPTIONS)


@functools.cache
def kernel(file: str, name: str, dtype: Any = None, **macros: object) -> Any:
    """A kernel, for activations of the NumPy type `dtype` if the file has any."""
    types = {} if dtype is None else type_macros(dtype.name)
    return module(file, **types, **macros).get_function(name)
