"""CTC loss, recurrent layers and Kaldi's matrices on a shared GPU, for clients with no CUDA.

Start with `connect` or `local`. The names listed here are the public API.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING

from seqwire import _fork  # noqa: F401 (it must be the first to import grpc)
from seqwire._version import __version__
from seqwire.errors import (
    AuthenticationError,
    InvalidArgumentError,
    OutOfMemoryError,
    SeqwireError,
    SessionLostError,
    UnavailableError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from seqwire._ctc.descriptor import Ctc, CtcResult
    from seqwire._ctc.results import Alignment, Hypothesis, Span
    from seqwire._info import Info, Limits, ModelInfo
    from seqwire._layers.checkpoint import load, save
    from seqwire._layers.feedforward import Dropout, Embedding, Gradients, Linear, Run
    from seqwire._layers.layer import Layer
    from seqwire._layers.optimizers import Adam, Optimizer, Sgd
    from seqwire._link.program import Program
    from seqwire._matrix import (
        Int32Pair,
        Matrix,
        MatrixDim,
        MatrixElement,
        StructuredMatrix,
        Vector,
    )
    from seqwire._model.model import Model
    from seqwire._profile import OperationProfile, Profile
    from seqwire._recognize.recognition import Recognition
    from seqwire._recognize.transcript import Transcript
    from seqwire._rnn.layer import Rnn, RnnGradients, RnnRun
    from seqwire._rnn.state import RnnBackendState, RnnSlot
    from seqwire._session.connect import connect, local
    from seqwire._session.session import Session
    from seqwire._tensor.tensor import Tensor

# These load, in order, until one has the name that is wanted. `import seqwire` would otherwise take
# 93 ms in place of 3, also in programs that only read Kaldi's files or ask for a server's status.
_DEFERRED = (
    *("_session.connect", "_session.session", "_info", "_profile", "_matrix"),
    *("_recognize", "_layers.layer", "_layers.feedforward", "_layers.optimizers", "_rnn.layer"),
    *("_ctc.descriptor", "_ctc", "_layers.checkpoint"),
)

__all__ = [
    "Adam",
    "Alignment",
    "AuthenticationError",
    "Ctc",
    "CtcResult",
    "Dropout",
    "Embedding",
    "Gradients",
    "Hypothesis",
    "Info",
    "Int32Pair",
    "InvalidArgumentError",
    "Layer",
    "Limits",
    "Linear",
    "Matrix",
    "MatrixDim",
    "MatrixElement",
    "Model",
    "ModelInfo",
    "OperationProfile",
    "Optimizer",
    "OutOfMemoryError",
    "Profile",
    "Program",
    "Recognition",
    "Rnn",
    "RnnBackendState",
    "RnnGradients",
    "RnnRun",
    "RnnSlot",
    "Run",
    "SeqwireError",
    "Session",
    "SessionLostError",
    "Sgd",
    "Span",
    "StructuredMatrix",
    "Tensor",
    "Transcript",
    "UnavailableError",
    "UnsupportedError",
    "Vector",
    "__version__",
    "connect",
    "load",
    "local",
    "save",
]


def __dir__() -> list[str]:
    return list({*globals(), *__all__})


def _import_deferred() -> None:
    """A child that was forked while another thread imported one would wait for it for ever."""
    for module in _DEFERRED:
        importlib.import_module(f"seqwire.{module}")


if sys.platform != "win32":
    os.register_at_fork(before=_import_deferred)

if not TYPE_CHECKING:  # Type checkers would take any name for one of ours.

    def __getattr__(name: str) -> object:
        if name in ("aio", "text", "torch"):  # Threads must enter the packages in one order.
            _import_deferred()
        if name in ("aio", "kaldi", "text", "torch"):
            return importlib.import_module(f"seqwire.{name}")
        for module in _DEFERRED if name in __all__ else ():
            if name in (names := vars(importlib.import_module(f"seqwire.{module}"))):
                return globals().setdefault(name, names[name])
        raise AttributeError(f"module 'seqwire' has no attribute {name!r}")
