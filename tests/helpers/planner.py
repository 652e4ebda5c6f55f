"""Runs definitions in this process, plans the launches that a GPU would make, and compiles them."""

import struct

import numpy as np

from helpers import emulator
from helpers.nvrtc import compile_log
from seqwire_server.backends.cpu.primitives import CpuPrimitives
from seqwire_server.backends.cuda.primitives.planned import PlannedPrimitives, as_struct
from seqwire_server.backends.cuda.sources import source

_compiled = set()
_KINDS = """
template <class... T> struct Kinds {};
template <int BYTES> struct Struct {};
template <class T> struct Kind { using type = Struct<sizeof(T)>; };
template <> struct Kind<i64> { using type = i64; };
template <> struct Kind<double> { using type = double; };
template <class T> struct Kind<T*> { using type = void*; };
template <class... T> __device__ Kinds<typename Kind<T>::type...> kinds(void (*)(T...));
template <class A, class B> struct Same { static constexpr bool value = false; };
template <class A> struct Same<A, A> { static constexpr bool value = true; };
"""


class Planner(PlannedPrimitives):
    """NumPy stands in for cuBLAS, and no kernel runs."""

    multiply, multiply_lower = CpuPrimitives.multiply, CpuPrimitives.multiply_lower
    cholesky, invert_lower = CpuPrimitives.cholesky, CpuPrimitives.invert_lower

    def __init__(self):
        super().__init__(np, lambda array: array.ctypes.data, 227 << 10)
        self.from_host = self.to_host = np.asarray
        self.sources = []

    def launch(self, file, kernel, like, blocks, threads, *arguments, **macros):
        self._kinds = ", ".join(map(_kind, arguments))
        super().launch(file, kernel, like, blocks, threads, *arguments, **macros)

    def assert_all_compile(self, architecture):
        for text in set(self.sources):
            if (text, architecture) not in _compiled:
                assert "warning" not in compile_log(text, architecture)
                _compiled.add((text, architecture))

    def _planned(self, launch):
        """The kernel's struct must have the size of the fields that were planned."""
        size = f"static_assert(sizeof(Arguments) == {8 * len(launch.fields)});"
        self.sources.append(launch.variant.source() + size)
        return lambda *_: None

    def _named(self, file, name, grid, macros):
        check = f"static_assert(Same<decltype(kinds({name})), Kinds<{self._kinds}>>::value);"
        self.sources.append(source(file, **macros) + _KINDS + check)
        return lambda *_: None


class Emulated(Planner):
    """Runs the kernels of some files in the emulator."""

    def __init__(self, *files):
        super().__init__()
        if "elementwise.cu" not in files:
            cpu = CpuPrimitives()
            self.copy, self.elementwise, self.lines = cpu.copy, cpu.elementwise, cpu.lines

    def empty(self, shape, dtype):
        array = super().empty(shape, dtype)
        array[...] = 77 if array.dtype.kind in "biu" else np.nan
        return array

    def _planned(self, launch):
        run = emulator.function(launch.variant.source(), "run", launch.blocks, launch.threads)
        return lambda *values: run(as_struct(struct.pack(launch.layout(), *values)))

    def _named(self, file, name, grid, macros):
        return emulator.function(source(file, **macros), name, *grid)


def _kind(argument):
    """What the kernel must take for it."""
    if type(argument) is tuple:
        return f"Struct<{8 * len(argument)}>"
    return {int: "i64", float: "double"}.get(type(argument), "void*")
