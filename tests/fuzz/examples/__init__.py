"""Valid arguments for operations whose signatures alone do not give any.

Each module has `EXAMPLES`: by operation, a function of a `Script` and a type that returns some of
the arguments. A tensor is a `Script`'s operand, and None leaves an argument out.
"""

from fuzz.examples import indexing, networks, sequences, tensors

EXAMPLES = indexing.EXAMPLES | networks.EXAMPLES | sequences.EXAMPLES | tensors.EXAMPLES
