"""What a command can reach: its session's handles and memory, and the backend."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import Shape, invalid
from seqwire._shared.layout import Layout
from seqwire._shared.wire import DTYPES
from seqwire.v1.tensor_pb2 import Operand, View
from seqwire_server.backends import NUMPY_DTYPES, Array, Backend
from seqwire_server.backends.randomness import RandomSequence
from seqwire_server.objects.early import EarlyRead
from seqwire_server.objects.handles import Handles
from seqwire_server.objects.memory import Account
from seqwire_server.objects.tensors import Literal, Resident, Storage, Value

MAX_KNOWN_VIEWS = 64  # Of one storage, which are not checked again.
MAX_VIEW_BYTES = 256  # A longer encoding is padded with fields that we do not know.


class Scope:
    def __init__(self, backend: Backend, handles: Handles, memory: Account) -> None:
        self.backend = backend
        self.handles = handles
        self.memory = memory
        self.random = RandomSequence.unseeded()
        self.early = EarlyRead(backend)
        self.buffers: weakref.WeakSet[Storage] = weakref.WeakSet()  # Those of its plans.
        self.repeats: dict[bytes, Any] = {}  # See plans/repeats.py.
        self.step: Any = None  # A session has one. See plans/steps.py.
        self.find_model: Callable[[str], Any] = lambda _: None  # A served ONNX model, by its name.
        self.served: dict[Any, Any] = {}  # Its runner for each of those.
        self.runners: weakref.WeakSet[Any] = weakref.WeakSet()  # All of them. See onnx/runner.py.

    def naming(self, handles: Handles) -> "Scope":
        """The same, with other handles."""
        scope = object.__new__(Scope)
        vars(scope).update(vars(self), handles=handles)
        return scope

    # Arguments

    def operand(self, name: str, message: Operand) -> Value:
        if message.HasField("handle"):
            return self.resident(name, message)
        if not message.HasField("literal"):
            raise invalid(name, "missing", "a handle or a literal")
        if message.HasField("view"):
            raise invalid(name, "a literal with a view", "a view of a handle only")
        literal = message.literal
        shape, dtype = declared(literal, name + ".")
        if len(data := literal.data) != (size := checks.nbytes(shape, dtype)):
            raise invalid(f"{name}.data", f"{len(data)} bytes", f"{size}, for {dtype} {shape}")
        return Literal(self.backend, np.ndarray(shape, NUMPY_DTYPES[dtype], data), dtype)

    def resident(self, name: str, message: Operand) -> Resident:
        if not (handle := message.handle) and message.HasField("literal"):
            raise invalid(name, "a literal", "a tensor on the server")
        storage = self.tensor(name, handle)
        if not message.HasField("view"):
            return Resident(self.backend, handle, storage)
        if known := storage.views.get(key := message.view.SerializeToString()):
            return Resident(self.backend, handle, storage, *known)
        layout = _layout(f"{name}.view", message.view, size := math.prod(storage.shape))
        value = Resident(self.backend, handle, storage, layout)
        if layout.size > size:  # It repeats, and an operation may spell it out.
            self.require(layout.shape, storage.dtype)
        elif len(storage.views) < MAX_KNOWN_VIEWS and len(key) <= MAX_VIEW_BYTES:
            storage.views[key] = layout, None if storage.array is None else value.array
        return value

    def tensor(self, name: str, handle: int) -> Storage:
        storage = self.handles.get(name, handle, Storage)
        if storage.missing_bytes:
            got = f"an upload that lacks {storage.missing_bytes} bytes"
            raise invalid(name, got, "a whole tensor", "FAILED_PRECONDITION")
        return storage

    def target(self, name: str, message: Operand) -> Resident:
        """An operand that will be written to."""
        value = self.resident(name, message)
        if value.overlaps_itself():
            got = f"a view with shape {value.shape} and strides {value.layout.strides}"
            raise invalid(name, got, "one that does not overlap itself")
        return value

    # Results

    def check_result(self, handle: int) -> None:
        self.handles.check_new([("result", handle)])

    def require(self, shape: Shape, dtype: str) -> None:
        self.memory.require(checks.nbytes(shape, dtype))

    def storage(self, array: Array, dtype: str) -> Storage:
        """Count a new array against the session, as a dense tensor of `dtype`."""
        dense = self.backend.dense(array, dtype)
        return Storage(dense.shape, dtype, dense, self.memory.charge(dense.nbytes))

    def empty(self, shape: Shape, dtype: str) -> Storage:
        array = self.backend.empty(shape, dtype)
        return Storage(shape, dtype, array, self.memory.charge(array.nbytes))

    def zeros(self, shape: Shape, dtype: str) -> Storage:
        self.require(shape, dtype)
        storage = self.storage(self.backend.zeros(shape, dtype), dtype)
        storage.note_reset()
        return storage


def declared(message: Any, prefix: str = "") -> tuple[Shape, str]:
    """The `shape` and `dtype` fields of a message."""
    shape = checks.valid_shape(prefix + "shape", tuple(message.shape[:]))
    return shape, DTYPES.name(message.dtype, prefix + "dtype")


def _layout(name: str, view: View, elements: int) -> Layout:
    shape, strides = checks.valid_shape(f"{name}.shape", tuple(view.shape)), tuple(view.strides)
    if len(strides) != len(shape):
        raise invalid(f"{name}.strides", strides, f"one for each axis of {shape}")
    if 0 in shape:
        return Layout.dense(shape)
    # The stride of an axis of size 1 moves nothing, so the bounds below would not catch a wild one.
    strides = tuple(stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True))
    layout = Layout(view.offset, shape, strides)
    low, high = layout.bounds()
    if low < 0 or high >= elements:
        raise invalid(name, f"elements {low} to {high}", f"some of the tensor's {elements}")
    return layout
