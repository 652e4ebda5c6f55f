"""Reading lists of strings from the wire."""

import itertools

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire.v1.text_pb2 import Texts
from seqwire_server.backends.text.arrays import blocks
from seqwire_server.objects.scope import Scope

STRING_BYTES = 128  # What Python takes for a short string, and for its place in a list or a dict.


def read_texts(scope: Scope, name: str, message: Texts) -> list[str]:
    if not message.HasField("code_points"):
        return message.values[:]
    if message.values:
        raise invalid(name, "given as values and as code points", "one of the two")
    tensor = scope.operand(name := f"{name}.code_points", message.code_points)
    checks.has_dtype(name, tensor, "int32")
    checks.fit(name, tensor.shape, "N", {})
    if tensor.array is None:
        raise invalid(name, "made by the same program", "a tensor that exists before it")
    points = tensor.host()
    if len(points) and points[-1] != -1:
        raise invalid(f"{name}[-1]", points[-1], "-1, which ends each text")
    ends = np.flatnonzero(points == -1)
    scope.memory.require(2 * points.nbytes + STRING_BYTES * len(ends))
    try:
        joined = np.where(points == -1, 0, points).astype("<i4").tobytes().decode("utf-32-le")
    except UnicodeDecodeError as error:
        at = error.start // 4
        raise invalid(f"{name}[{at}]", points[at], "a Unicode character, or -1") from None
    bounds = blocks(itertools.pairwise([-1, *ends.tolist()]))
    return [joined[before + 1 : end] for block in bounds for before, end in block]
