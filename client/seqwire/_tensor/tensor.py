"""Tensors that live on the server."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Number
from typing import Any, NoReturn, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from seqwire._link.answers import Answer, Collector
from seqwire._link.waiting import Steps, waits
from seqwire._mode import HasMode, Mode
from seqwire._shared import checks
from seqwire._shared.checks import invalid, reported_as
from seqwire._shared.layout import Layout
from seqwire._shared.operations import TABLE, Operation
from seqwire._tensor.augmented import updated
from seqwire._tensor.calls import send
from seqwire._tensor.encoding import before_read
from seqwire._tensor.host import Download, HostArray
from seqwire._tensor.references import Resident, tensor_class
from seqwire._tensor.uploads import MAX_LITERAL_BYTES

_READ_IT = "a seqwire tensor's values are on the server; pass its numpy()"

_T = TypeVar("_T")


class Tensor(Resident, HasMode[Mode], rank=None):
    """An array on the server, or a view of one. Sessions and operations make them.

    Operations are queued and return at once; only reading the values waits. Indexing, `T`,
    `permute` and `reshape` give views, which share their storage and keep it alive.
    """

    __array_priority__ = 1000  # `array + tensor` is ours to compute.
    __slots__ = ()

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return self._place.size

    def __repr__(self) -> str:
        freed = ", freed" if self._handle is None else ""
        return f"{type(self).__name__}(shape={self._shape}, dtype={self._dtype!r}{freed})"

    def free(self) -> None:
        """Let go of the storage now. It is released once no view or layer needs it either."""
        self._handle = None

    # Reading

    @reported_as("read")
    def fetch(self) -> Answer[NDArray[Any]]:
        """Start reading the values as they are at this point in the queue, without waiting.

        Returns a `concurrent.futures.Future` that can also be awaited. Its callbacks run on the
        thread that receives replies: they must not wait for one.
        """
        return self._link.request(*self._read())

    @waits("read")
    def numpy(self) -> Steps[NDArray[Any]]:
        """Wait for the values, and return them as a new array. bfloat16 comes as float32."""
        return self._link.call(*self._read())

    def _fetch_into(self, collect: Collector[_T]) -> Answer[_T]:
        return self._link.request(self._read_command(), collect)

    def _read(self) -> tuple[bytes, Download]:
        return self._read_command(), Download(self._shape, self._dtype)

    def _read_command(self) -> bytes:
        handle = self._held().encoded
        return before_read(self._layout, len(handle)) + handle

    @waits("read")
    def item(self) -> Steps[Any]:
        """Wait for the only element, and return it as a Python number."""
        if math.prod(self._shape) != 1:
            raise invalid("tensor.shape", self._shape, "exactly one element")
        return (yield from self._link.call(*self._read())).item()

    @waits()
    def _converted(self, convert: Callable[[NDArray[Any]], Any]) -> Steps[Any]:
        return convert((yield from self._link.call(*self._read())))

    def _blocking(self) -> Tensor:
        if self._link.for_asyncio:
            raise TypeError("this would block the event loop; await the tensor's numpy() or item()")
        return self

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise invalid("copy", False, "True or None, since the values are on the server")
        values = self._blocking().numpy()
        return values if dtype is None else values.astype(dtype, copy=False)

    @classmethod
    def __torch_function__(cls, function: Any, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"{getattr(function, '__name__', 'PyTorch')}: {_READ_IT}")

    def __float__(self) -> float:
        return float(self._blocking().item())

    def __int__(self) -> int:
        return int(self._blocking().item())

    def __bool__(self) -> bool:
        return bool(self._blocking().item())

    def __format__(self, spec: str) -> str:
        return format(self._blocking().item(), spec) if spec else repr(self)

    def __eq__(self, other: object) -> bool:
        """Identity between tensors. Python's answer to `loss == 0` would be a silent False."""
        if isinstance(other, Number | np.ndarray):
            raise TypeError("a tensor's values are on the server; compare its item() or numpy()")
        return self is other

    __hash__ = object.__hash__

    # Views

    @reported_as("index")
    def __getitem__(self, key: object) -> Tensor[Mode]:
        return self._view(self._place.select(key))

    def __len__(self) -> int:
        if not self._shape:
            # This is also how `torch.as_tensor` ends, having taken the tensor for nested lists.
            raise TypeError(f"a tensor with no axes has no length. For other libraries: {_READ_IT}")
        return self._shape[0]

    def __iter__(self) -> Iterator[Tensor[Mode]]:
        return (self[index] for index in range(len(self)))

    @property
    def T(self) -> Tensor[Mode]:  # noqa: N802
        """A view with the axes reversed."""
        return self.permute(tuple(reversed(range(self.ndim))))

    @reported_as("permute")
    def permute(self, *axes: int | Sequence[int]) -> Tensor[Mode]:
        """A view whose axis i is this tensor's `axes[i]`."""
        return self._view(self._place.permute(checks.as_sizes("axes", *axes)))

    @reported_as("reshape")
    def reshape(self, *shape: int | Sequence[int]) -> Tensor[Mode]:
        """A view of another shape, in which one size may be -1. Raises where it would copy."""
        return self._view(self._place.reshape(checks.as_sizes("shape", *shape)))

    # Copies

    def contiguous(self) -> Tensor[Mode]:
        """A new, dense tensor with the same values. It always copies."""
        return self.astype(self._dtype)

    def astype(self, dtype: DTypeLike) -> Tensor[Mode]:
        """A new tensor of another type. Floats become integers by rounding towards zero."""
        return self._apply("cast", self, dtype)

    def copy_from(self, array: TensorLike) -> Self:
        """Overwrite the values with those of `array`, which broadcasts to this shape."""
        self._call_with(TABLE["copy"], (self, array), {})
        return self

    def __setitem__(self, key: object, value: TensorLike) -> None:
        self[key].copy_from(value)

    # Arithmetic

    def __add__(self, other: TensorLike) -> Tensor[Mode]:
        return self._apply("add", self, other)

    def __radd__(self, other: TensorLike) -> Tensor[Mode]:
        array = updated(other, self.__array__)
        return self._apply("add", other, self) if array is None else array

    def __iadd__(self, other: TensorLike) -> Self:
        return self.copy_from(self + other)

    def __sub__(self, other: TensorLike) -> Tensor[Mode]:
        return self._apply("subtract", self, other)

    def __rsub__(self, other: TensorLike) -> Tensor[Mode]:
        array = updated(other, self.__array__)
        return self._apply("subtract", other, self) if array is None else array

    def __isub__(self, other: TensorLike) -> Self:
        return self.copy_from(self - other)

    def __mul__(self, other: TensorLike) -> Tensor[Mode]:
        return self._apply("multiply", self, other)

    def __rmul__(self, other: TensorLike) -> Tensor[Mode]:
        array = updated(other, self.__array__)
        return self._apply("multiply", other, self) if array is None else array

    def __imul__(self, other: TensorLike) -> Self:
        return self.copy_from(self * other)

    def __truediv__(self, other: TensorLike) -> Tensor[Mode]:
        return self._apply("divide", self, other)

    def __rtruediv__(self, other: TensorLike) -> Tensor[Mode]:
        array = updated(other, self.__array__)
        return self._apply("divide", other, self) if array is None else array

    def __itruediv__(self, other: TensorLike) -> Self:
        return self.copy_from(self / other)

    def __neg__(self) -> Tensor[Mode]:
        return self * -1

    def __matmul__(self, other: TensorLike) -> Tensor[Mode]:
        return self._apply("matmul", self, other)

    def __rmatmul__(self, other: TensorLike) -> Tensor[Mode]:
        array = updated(other, self.__array__)
        return self._apply("matmul", other, self) if array is None else array

    # For the rest of the package

    def _apply(self, operation: str, *arguments: object) -> Tensor[Mode]:
        result: Tensor[Mode] = self._call_with(TABLE[operation], arguments, {})[0]
        return result

    def _call_with(
        self, operation: Operation, given: tuple[object, ...], options: dict[str, object]
    ) -> list[Any]:
        handle = self._handle or reported_as(operation.label)(self._held)(
            "self" if "self" in operation.parameters else "tensor"
        )
        return send(handle.link, operation, given, options)

    def _view(self, layout: Layout | None = None) -> Tensor[Mode]:
        """Another reference to the storage: to `layout`, or else to the same elements."""
        shape = layout.shape if layout else self._shape
        kind = tensor_class(len(shape), self._dtype)
        view: Tensor[Mode] = kind(self._held(), shape, self._dtype, layout or self._layout)
        view._is_view = True
        return view


TensorLike: TypeAlias = Tensor | ArrayLike


def converted(tensor: Tensor[Mode], dtype: str | None) -> Tensor[Mode]:
    """The tensor itself, unless another type is asked for."""
    return tensor.astype(dtype) if dtype and dtype != tensor.dtype else tensor


def read_all(tensors: Iterable[Tensor]) -> Steps[list[NDArray[Any]]]:
    """Tensors of one session, in one round trip."""
    if not (listed := list(tensors)):
        return []
    return (yield from listed[0]._link.call_all([tensor._read() for tensor in listed]))


def overwrite(target: Tensor, source: HostArray) -> None:
    """Fill a dense tensor a piece at a time, so that the server needs no room for a second copy."""
    flat, step = target.reshape(-1), MAX_LITERAL_BYTES // checks.ITEM_BYTES[source.dtype]
    for start in range(0, flat.size, step):
        flat[start : start + step].copy_from(source.piece(start, start + step))  # type: ignore[arg-type]
