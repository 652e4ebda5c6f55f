"""Runs definitions in this process, plans the launches that a GPU would make, and compiles them."""

import numpy as np

from helpers.nvrtc import compile_log
from seqwire_server.backends.cpu.primitives import CpuPrimitives
from seqwire_server.backends.cuda.primitives import elementwise, lines, mixes, tiles
from seqwire_server.backends.cuda.sources import source, type_macros

_compiled = set()
_KINDS = """
template <class... T> struct Kinds {};
template <class T> struct Kind { using type = T; };
template <class T> struct Kind<T*> { using type = void*; };
template <class... T> __device__ Kinds<typename Kind<T>::type...> kinds(void (*)(T...));
template <class A, class B> struct Same { static constexpr bool value = false; };
template <class A> struct Same<A, A> { static constexpr bool value = true; };
"""


class Planner(CpuPrimitives):
    def __init__(self):
        super().__init__()
        self.sources = []

    def launch(self, file, kernel, like, blocks, threads, *arguments):
        """The kernel must take an i64 for each int, a double for each float, and else pointers."""
        kinds = ", ".join({int: "i64", float: "double"}.get(type(x), "void*") for x in arguments)
        check = f"static_assert(Same<decltype(kinds({kernel})), Kinds<{kinds}>>::value);"
        self.sources.append(source(file, **type_macros(like.dtype.name)) + _KINDS + check)

    def elementwise(self, formula, out, *inputs):
        self._note(elementwise.plan_elementwise(formula, out, inputs))

    def map(self, formula, out, *inputs, above_diagonal=False):
        self._note(tiles.plan_map(formula, out, inputs, above_diagonal))

    def total(self, reduction, formula, *inputs):
        parts = np.ones((1, tiles.MAX_PARTS))
        self._note(tiles.plan_total(reduction, formula, parts, inputs))
        return parts

    def lines(self, formula, out, *inputs):
        if out.ndim > 3:
            out, *inputs = lines.as_three_axes(self, (out, *inputs))
        self._note(lines.plan_lines(formula, out, inputs))

    def mix(self, formula, target, source, chosen, *scalars):
        self._note(mixes.plan_mix(formula, target, source, chosen, scalars, 227 << 10))

    def assert_all_compile(self, architecture):
        for text in set(self.sources) - _compiled:
            assert "warning" not in compile_log(text, architecture)
            _compiled.add(text)

    def _note(self, launch):
        """The kernel's struct must have the size of the fields that were planned."""
        size = f"static_assert(sizeof(Arguments) == {len(launch.packed(lambda _: 0))});"
        self.sources.append(launch.variant.source() + size)
