"""The table of operations. Each is one function in a module here, and importing enters it.

The client reads an entry to check a call and to know its results' shapes without waiting. The
server reads it to check the call again, and to run it. Entries know no protobuf.
"""

from seqwire._shared.operations import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    convolution,
    ctc,
    elementary,
    indexing,
    layers,
    linear,
    logic,
    losses,
    matrix,
    normalization,
    optimizers,
    packing,
    pooling,
    random,
    reductions,
    resampling,
    rnn,
    scans,
    scattering,
    sorting,
    standardization,
    tensors,
    text,
    updates,
)
from seqwire._shared.operations.table import TABLE, Operation

__all__ = ["TABLE", "Operation"]
