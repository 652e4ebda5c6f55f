"""Runs the CUDA backend's host code and kernels without a GPU: NumPy stands in for CuPy, and g++
compiles the kernels with `emulator.h`.

It shows wrong logic, wrong arguments, missing barriers and reads of fresh memory. It shows nothing
of speed, or of races between blocks. $CXXFLAGS is passed on, for sanitizers.
"""

import ctypes
import functools
import importlib.util
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from seqwire_server.backends.cuda.sources import OPTIONS

POISON = 0x7F  # Fresh memory's bytes: a huge number in every type.

needs_compiler = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("g++"), reason="the emulator needs Linux and g++"
)

_PACKAGE = "seqwire_server.backends.cuda"
_SHARED = re.compile(r"__shared__ ([^;\[]* (\w+)(\[[^;]*)?);")
# The definitions in halves.cuh, fragments.cuh and ampere.cuh. The emulator has its own, or none.
_REPLACED = re.compile(
    r"^struct (Half|BFloat) \{.*?^\};|^INLINE void load_fragments.*?^DEFINE_MMA\(float.*?$"
    r"|^INLINE unsigned shared_address.*?^INLINE void load_word.*?^\}",
    re.S | re.M,
)
_SCALARS = {int: ("int64", ctypes.c_int64), float: ("float64", ctypes.c_double)}
_seeds = itertools.count()


class Device:
    """The part of a `Backend` that moves arrays."""

    def __init__(self):
        self.xp = SimpleNamespace(empty=_poisoned)

    def from_host(self, values):
        assert values.flags.c_contiguous
        return values.copy()

    def to_host(self, array):
        return array.copy()


def load(*names):
    """A private copy of the last of those modules of the CUDA backend, each of which may import the
    ones before it. Its kernels are emulated, and each launch orders its threads anew."""
    cupy = SimpleNamespace(RawModule=_module, empty=_poisoned, **np.sctypeDict)
    replaced = {"cupy": cupy, "cupy_backends.cuda.libs": mock.Mock()}
    for name in "compiler", *names:
        module = replaced[f"{_PACKAGE}.{name}"] = _import(name, replaced)
    return module


def function(code, name, blocks, threads):
    """What launches a kernel on numbers, with an address for each array."""
    return lambda *values: _launch(_compile(code, OPTIONS, name), (blocks,), (threads,), values)


def _import(name, replaced):
    spec = importlib.util.find_spec(f"{_PACKAGE}.{name}")
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, replaced):
        spec.loader.exec_module(module)
    return module


def _poisoned(shape, dtype=float):
    array = np.empty(shape, dtype)
    ctypes.memset(array.ctypes.data, POISON, array.nbytes)
    return array


def _module(code, options):
    return SimpleNamespace(
        get_function=lambda name: functools.partial(_launch, _compile(code, options, name))
    )


@functools.cache
def _compile(code, options, name):
    code = _REPLACED.sub("", code)
    code = _SHARED.sub(r"static \1; POISON_ONCE(\2);", code) + f"\nEXPORT({name})\n"
    with tempfile.TemporaryDirectory() as folder:
        command = [
            *("g++", *options, "-O1", "-shared", "-fPIC", "-fno-gnu-unique"),
            *(
                "-fcf-protection=none",
                "-fno-strict-aliasing",
                f"-DPOISON={POISON}",
                *os.getenv("CXXFLAGS", "").split(),
            ),
            *("-include", Path(__file__).with_suffix(".h"), "-xc++", "-", "-o", f"{folder}/k.so"),
        ]
        done = subprocess.run(command, input=code, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        library = ctypes.CDLL(f"{folder}/k.so")
    library.emulated_signature.restype = ctypes.c_char_p
    library.lines = code.splitlines()
    return library


def _launch(library, grid, block, arguments):
    (blocks, rows), (threads,) = (*grid, 1)[:2], block
    assert blocks > 0
    assert threads in range(32, 1025, 32)
    kinds = library.emulated_signature().decode().split(" ")[:-1]
    values = [_argument(*pair) for pair in zip(kinds, arguments, strict=True)]
    addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    line = library.emulated_launch(blocks, rows, threads, addresses, next(_seeds))
    assert not line, f"only some threads reach: {library.lines[line - 1].strip()}"


def _argument(kind, value):
    """As CuPy passes it, which must be what the kernel takes."""
    if value is None:
        assert kind.endswith("*")
        return ctypes.c_void_p()
    if type(value) is int and kind.endswith("*"):
        return ctypes.c_void_p(value)
    if not kind:  # A struct.
        return (ctypes.c_char * value.nbytes).from_buffer_copy(value.tobytes())
    if isinstance(value, np.ndarray):
        assert kind in ("*", f"{value.dtype}*")
        assert value.flags.c_contiguous
        return ctypes.c_void_p(value.ctypes.data if value.size else None)
    name, convert = _SCALARS[type(value)]
    assert kind == name
    return convert(value)
