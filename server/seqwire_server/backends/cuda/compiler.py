"""Kernels, compiled by NVRTC at first use and then cached in memory and by CuPy on disk."""

import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cupy
from cupy_backends.cuda.libs import nvrtc

from seqwire_server.backends.cuda.sources import OPTIONS, source, type_macros

MAX_MODULES = 256  # Kept loaded for reuse, beyond those that a live layer holds.


class _Helpers:
    """The threads that NVRTC runs on, and what their caller does meanwhile."""

    def __init__(self) -> None:
        self.wait: Callable[[Future[Any]], None] = lambda _: None
        self._own = threading.local()
        self._pool = ThreadPoolExecutor(None, "seqwire-nvrtc", setattr, (self._own, "helps", True))

    def run(self, *jobs: Callable[[], object]) -> None:
        if hasattr(self._own, "helps"):
            for job in jobs:
                job()
            return
        for future in [*map(self._pool.submit, jobs)]:
            self.wait(future)
            future.result()


_helpers = _Helpers()


def compile_on_helpers(wait: Callable[[Future[Any]], None]) -> None:
    """From now on NVRTC runs on other threads, for CuPy's own kernels too, while the caller is in
    `wait`. That part of compiling takes the time, and does not touch the device."""
    _helpers.wait, plain = wait, nvrtc.compileProgram
    nvrtc.compileProgram = lambda *given: _helpers.run(functools.partial(plain, *given))


def compile_together(modules: Iterable[Any]) -> None:
    """In parallel, where each would otherwise be compiled at its first use. The helpers load them
    too, which does not disturb a capture in CuPy's relaxed mode."""
    index = cupy.cuda.Device().id

    def compile_one(each: Any) -> None:
        cupy.cuda.Device(index).use()
        each.compile()

    _helpers.run(*(functools.partial(compile_one, each) for each in modules))


@functools.lru_cache(MAX_MODULES)
def module(file: str, **macros: object) -> Any:
    return cupy.RawModule(code=source(file, **macros), options=OPTIONS)


@functools.cache
def kernel(file: str, name: str, dtype: Any = None, **macros: object) -> Any:
    """A kernel, for activations of the NumPy type `dtype` if the file has any."""
    types = {} if dtype is None else type_macros(dtype.name)
    return module(file, **types, **macros).get_function(name)
