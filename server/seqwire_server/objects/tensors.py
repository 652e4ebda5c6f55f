"""Tensors as the server holds them, and as commands name them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import INTEGERS, Shape, nbytes
from seqwire._shared.layout import Layout
from seqwire_server.backends import Array, Backend

MAX_MIRROR_BYTES = 256 << 10

_overlaps_itself = functools.lru_cache(1024)(Layout.overlaps_itself)


class Resource:
    """Anything that a handle can name."""

    noun = "a tensor or another object"  # For errors.


class Storage(Resource):
    """A dense tensor. `version` moves with every write, so a saved pass can tell it is stale."""

    noun = "a tensor"
    reset_version = -1  # One at which it held only zeros, which nobody had computed.
    is_gradient = False  # Of a layer, whose backward passes write to it without naming it.
    # A result of a training step has no array while the step waits, or while it lies in the memory
    # of the step's graph. One of these then gives it one.
    launch_step: Callable[[], None] | None = None
    copy_out: Callable[["Storage"], None] | None = None
    _mirror: tuple[int, NDArray[Any]] | None = None  # A version, and its values.

    def __init__(
        self, shape: Shape, dtype: str, array: Array = None, charge: object = None
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.array = array  # None until it is placed, which in a plan is after all checks.
        self._charge = charge
        self.version = 0
        self.missing_bytes = 0  # Of an upload under way.

    @functools.cached_property
    def views(self) -> dict[bytes, tuple[Layout, Array]]:
        """Checked ones, by their encoding."""
        return {}

    @functools.cached_property
    def as_indexes(self) -> dict[Any, Any]:
        """What calls have checked and made of its values."""
        return {}

    @property
    def nbytes(self) -> int:
        return nbytes(self.shape, self.dtype)

    def place(self, array: Array, charge: object) -> None:
        self.array, self._charge = array, charge

    def whole(self) -> Array:
        """Its array, for which a training step's result may have to be launched or copied."""
        if self.launch_step:
            self.launch_step()
        elif self.copy_out:
            self.copy_out(self)
        return self.array

    def note_reset(self) -> None:
        self.reset_version = self.version

    def is_mirrored(self) -> bool:
        """Small integer tensors are lengths, labels and indexes, which the host has to check. It
        keeps their values where it can, so as not to wait for the device."""
        return self.dtype in INTEGERS and self.array.nbytes <= MAX_MIRROR_BYTES

    def remember(self, values: NDArray[Any]) -> None:
        """These, or what they broadcast to, are the present values."""
        if self.is_mirrored():
            shape = self.array.shape
            whole = values if values.shape == shape else np.broadcast_to(values, shape)
            self._mirror = self.version, whole.flatten()

    def recall(self) -> NDArray[Any] | None:
        """The present values, flat, if the host knows them."""
        return self._mirror[1] if self._mirror and self._mirror[0] == self.version else None


class Resident:
    """A checked operand on the device: a storage, or a view within it."""

    def __init__(
        self,
        backend: Backend,
        handle: int,
        storage: Storage,
        layout: Layout | None = None,
        array: Array = None,
    ) -> None:
        """`array` is the view of `layout`, if the caller has it already."""
        self._backend = backend
        self.handle = handle
        self.storage = storage
        self.dtype = storage.dtype
        self.shape: Shape = layout.shape if layout else storage.shape
        self._array = array if layout else storage.array
        self._layout = layout

    @property
    def array(self) -> Array:
        if self._array is None and (whole := self.storage.whole()) is not None:
            self._array = self._backend.view(whole, self._layout) if self._layout else whole
        return self._array

    @property
    def view(self) -> Layout | None:
        """None for the whole storage."""
        return self._layout

    @property
    def layout(self) -> Layout:
        return self._layout or Layout.dense(self.shape)

    def overlaps_itself(self) -> bool:
        return self._layout is not None and _overlaps_itself(self._layout)

    def note_copy(self, source: "Value", resets: bool) -> None:
        if resets:
            self.storage.note_reset()
        if isinstance(source, Literal) and self._layout is None:
            self.storage.remember(source.host())

    def host(self) -> NDArray[Any]:
        """The values in host memory. Waits for the device, unless the storage recalls them."""
        storage = self.storage
        if storage.is_mirrored() and storage.recall() is None:
            storage.remember(self._backend.to_host(storage.array))
        if (flat := storage.recall()) is None:
            return self._backend.to_host(self.array)
        offset, shape, strides = self.layout
        steps = [stride * flat.itemsize for stride in strides]
        return np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, steps).copy()


class Literal:
    """A checked operand that came inside its command. It goes to the device only if asked for."""

    storage = None

    def __init__(self, backend: Backend, values: NDArray[Any], dtype: str) -> None:
        self._backend = backend
        self._values = values
        self.dtype = dtype
        self.shape: Shape = values.shape

    @functools.cached_property
    def array(self) -> Array:
        return self._backend.from_host(self._values)

    def host(self) -> NDArray[Any]:
        return self._values


Value = Resident | Literal
