"""Compiles CUDA source without a GPU. A module that imports this is skipped without NVRTC."""

import pytest

from seqwire_server.backends.cuda.sources import OPTIONS

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC is for Linux and Windows")


def compile_log(text, architecture):
    """Compile to machine code, and return the compiler's report."""
    options = [*OPTIONS, f"--gpu-architecture=sm_{architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    # Not bytes: those of length 1 are shared by the whole interpreter, and NVRTC writes to this.
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    return log.decode()
