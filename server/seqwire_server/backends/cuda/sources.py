"""Kernel source text and grid sizes. They need no GPU, so a compiler can be tried anywhere."""

import re
from importlib.resources import files

from seqwire._shared.checks import DTYPES, sum_dtype
from seqwire_server.backends.cuda.capability import forced

OPTIONS = ("--std=c++17",)
_C_TYPES = "Half BFloat float double int i64 bool u8 i8 short"
C_NAMES = dict(zip(DTYPES, _C_TYPES.split(), strict=True))


def type_macros(dtype: str) -> dict[str, str]:
    """The macros for activations of that type."""
    return {"Store": C_NAMES[dtype], "Real": C_NAMES[sum_dtype(dtype)]}


def blocks(items: int, per_block: int) -> int:
    return -(-items // per_block)


def source(name: str, **macros: object) -> str:
    """A file of kernels/ with its macros defined and its includes written out.

    CuPy keys its cache of compiled code on this text, so it must hold all that matters.
    """
    defines = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
    text = _expand(name, set())
    if older := forced():
        text = text.replace("__CUDA_ARCH__ >=", f"{10 * older} >=")
    return defines + text


def _expand(name: str, seen: set[str]) -> str:
    if name in seen:
        return ""
    seen.add(name)
    text = (files(__package__) / "kernels" / name).read_text("utf-8").replace("#pragma once", "")
    return re.sub(r'^#include "(.+)"$', lambda match: _expand(match[1], seen), text, flags=re.M)
