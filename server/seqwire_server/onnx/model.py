"""A graph on a device, with the weights that all its plans share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.model_messages import encode_port
from seqwire._shared.wire import DTYPES
from seqwire.v1.model_pb2 import GraphInfo
from seqwire_server.backends import Backend
from seqwire_server.objects.memory import Account
from seqwire_server.objects.tensors import Storage
from seqwire_server.onnx.graph import Graph

ALIGNMENT = 256  # Bytes, at which tensors start within a piece of memory.

_SPARE_SHARE = 16  # For vectors that stay float32, and weights that are used in two forms.


class Model:
    """
    Args:
        dtype: the type in which float32 products are computed.
        upload: the charge for an uploaded graph. Any other is for all sessions, so its weights'
            memory is set aside at once. Plans fill that, with the forms that they need.

    Attributes:
        kept: what lies in that memory, by its digest.
    """

    def __init__(
        self, backend: Backend, memory: Account, graph: Graph, dtype: str, upload: object = None
    ) -> None:
        checks.choice("dtype", dtype, ("float32", "float16"))
        self.graph, self.memory, self.dtype = graph, memory, dtype
        self.kept: dict[bytes, Storage] = {}
        self._backend, self._used_bytes = backend, 0
        size_bytes = (upload is None) * sum(
            aligned(checks.nbytes(each.shape, dtype if each.dtype == "float32" else each.dtype))
            for each in graph.weights
        )
        self._size_bytes = aligned(size_bytes + size_bytes // _SPARE_SHARE)
        self._charges = upload, memory.hold(self._size_bytes)
        self._room = backend.empty((self._size_bytes,), "bool")

    def info(self, name: str) -> GraphInfo:
        inputs, outputs = ([*map(encode_port, each)] for each in self.graph[:2])
        return GraphInfo(name=name, inputs=inputs, outputs=outputs, dtype=DTYPES.number(self.dtype))

    def has_room(self, size_bytes: int) -> bool:
        return self._used_bytes + size_bytes <= self._size_bytes

    def keep(self, digest: bytes, values: NDArray[Any], dtype: str) -> Storage:
        """For dense values that it has room for."""
        backend = self._backend
        array = backend.reinterpret(self._room[self._used_bytes :], values.shape, dtype)
        self._used_bytes += aligned(values.nbytes)
        # Without a copy on the device, which would count against the session whose turn it is.
        backend.write(array, 0, values.reshape(-1).view(np.uint8).data)
        self.kept[digest] = Storage(values.shape, dtype, array)
        return self.kept[digest]


def aligned(size_bytes: int) -> int:
    return -(-size_bytes // ALIGNMENT) * ALIGNMENT
