"""Compiles CUDA source without a GPU. A module that imports this is skipped without NVRTC."""

import hashlib
import importlib.metadata
import os
from pathlib import Path

import pytest

from seqwire_server.backends.cuda.sources import OPTIONS

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC is for Linux and Windows")

_REPORTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "seqwire-tests/nvrtc")
_COMPILER = [
    nvrtc.nvrtcVersion()[1:],
    *sorted(
        (each.name, each.version)
        for name in ("nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12")
        for each in importlib.metadata.distributions(name=name)
    ),
]


def compile_log(text, architecture):
    """Compile to machine code, and return the compiler's report. A source has its includes written
    out, so the report of one that this compiler has accepted before is read from the cache."""
    options = [*OPTIONS, f"--gpu-architecture=sm_{architecture}", "--ptxas-options=-v"]
    kept = _REPORTS / hashlib.sha256(repr((_COMPILER, options, text)).encode()).hexdigest()
    if not kept.exists():
        _REPORTS.mkdir(parents=True, exist_ok=True)
        (draft := kept.with_suffix(f".{os.getpid()}")).write_text(_compile(text, options), "utf-8")
        draft.replace(kept)
    return kept.read_text("utf-8")


def _compile(text, options):
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    # Not bytes: those of length 1 are shared by the whole interpreter, and NVRTC writes to this.
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    return log.decode()
