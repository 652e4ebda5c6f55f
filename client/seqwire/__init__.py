"""CTC loss, recurrent layers and Kaldi's matrices on a shared GPU, for clients with no CUDA.

Start with `connect` or `local`. The names listed here are the public API.
"""

import importlib
from types import ModuleType

from seqwire._checkpoint import load, save
from seqwire._connect import connect, local
from seqwire._ctc import Alignment, Ctc, CtcResult, Hypothesis, Span
from seqwire._feedforward import Dropout, Embedding, Gradients, Linear, Run
from seqwire._layer import Layer
from seqwire._matrix import Int32Pair, Matrix, MatrixDim, MatrixElement, StructuredMatrix, Vector
from seqwire._optimizers import Adam, Optimizer, Sgd
from seqwire._rnn import Rnn, RnnBackendState, RnnGradients, RnnRun, RnnSlot
from seqwire._session import Info, Limits, Session
from seqwire._tensor import Tensor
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
    "Optimizer",
    "OutOfMemoryError",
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
    "UnavailableError",
    "UnsupportedError",
    "Vector",
    "__version__",
    "connect",
    "load",
    "local",
    "save",
]


def __getattr__(name: str) -> ModuleType:
    """Load `seqwire.kaldi` at its first use, which keeps this import quick."""
    if name == "kaldi":
        return importlib.import_module("seqwire.kaldi")
    raise AttributeError(f"module 'seqwire' has no attribute {name!r}")
