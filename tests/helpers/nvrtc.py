"""Compiles CUDA source without a GPU. A module that imports this is skipped without NVRTC."""

import ctypes
import functools
import hashlib
import importlib.metadata
import os
from pathlib import Path

import pytest

from seqwire_server.backends.cuda.capability import SUPPORTED
from seqwire_server.backends.cuda.sources import OPTIONS, source

_PACKAGES = {13: "nvidia-cuda-nvrtc", 12: "nvidia-cuda-nvrtc-cu12"}
_FOUND = {
    major: found
    for major, name in _PACKAGES.items()
    for found in importlib.metadata.distributions(name=name)
}
if not _FOUND:
    pytest.skip("NVRTC is for Linux", allow_module_level=True)

_REPORTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "seqwire-tests/nvrtc")
_TENSOR_CORES = [source(f) for f in ("attention_fused.cu", "rnn_forward.cu", "rnn_backward.cu")]


def targets(text):
    """Each capability on which the server may ask for that source, with each version of CUDA."""
    if "#define CLUSTER 1\n" in text:
        capabilities = [90]
    else:
        least = 80 if any(each in text for each in _TENSOR_CORES) else 0
        capabilities = [each for each in SUPPORTED if each >= least]
    return [(capability, major) for capability in capabilities for major in _PACKAGES]


def compile_log(text, architecture):
    """The compiler's report. With $ALL_GPUS, those for all of the source's targets."""
    chosen = targets(text) if os.environ.get("ALL_GPUS") else [(architecture, max(_FOUND))]
    return "".join(compile_for(text, *target) for target in chosen)


def compile_for(text, capability, major):
    """Compile to machine code, and return the compiler's report. A source has its includes written
    out, so the report of one that this compiler has accepted before is read from the cache."""
    if major not in _FOUND:
        pytest.skip(f"{_PACKAGES[major]} is not installed")
    options = [*OPTIONS, f"--gpu-architecture=sm_{capability}", "--ptxas-options=-v"]
    key = repr((_FOUND[major].version, options, text))
    if not (kept := _REPORTS / hashlib.sha256(key.encode()).hexdigest()).exists():
        _REPORTS.mkdir(parents=True, exist_ok=True)
        report = _compile(major, text, options)
        (draft := kept.with_suffix(f".{os.getpid()}")).write_text(report, "utf-8")
        draft.replace(kept)
    return kept.read_text("utf-8")


@functools.cache
def _library(major):
    """Through ctypes, since cuda-bindings loads one version only."""
    [path] = (each for each in _FOUND[major].files if each.name == f"libnvrtc.so.{major}")
    return ctypes.CDLL(str(path.locate()))


def _compile(major, text, options):
    nvrtc, program, size = _library(major), ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"kernel.cu", 0, None, None)
    given = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    status = nvrtc.nvrtcCompileProgram(program, len(options), given)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, f"CUDA {major}, {options}: {log.value.decode()}"
    return log.value.decode()
