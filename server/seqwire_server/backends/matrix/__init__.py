"""The arithmetic of every matrix member, once for both backends.

A member is a formula in NumPy, or a few calls of the primitives in `engine`. The CPU runs a
formula as it stands, and the GPU compiles it into a kernel. Importing a module of members enters
them in `MEMBERS`.
"""

from seqwire_server.backends.matrix import (  # noqa: F401
    activations,
    arithmetic,
    copies,
    groups,
    indexed,
    products,
    reductions,
)
from seqwire_server.backends.matrix.members import MEMBERS

__all__ = ["MEMBERS"]
