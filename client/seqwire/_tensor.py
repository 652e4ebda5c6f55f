"""Tensors that live on the server."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Number
from typing import Any, NoReturn, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from seqwire._augmented import updated
from seqwire._host import Download, HostArray
from seqwire._link import Handle, Link
from seqwire._link.pipeline import Answer, Collector
from seqwire._link.waiting import Steps, waits
from seqwire._mode import HasMode, Mode
from seqwire._shared.framing import BULK_BYTES, opening
from seqwire._shared.rules import checks, tensors
from seqwire._shared.rules.checks import MAX_ELEMENTS, Shape, invalid, operation
from seqwire._shared.rules.layout import Layout
from seqwire._shared.wire import DTYPES, OPERATORS, UPLOAD_PATH, chunk_bytes
from seqwire.v1 import tensor_pb2 as pb
from seqwire.v1.compute_pb2 import Command

# A smaller array travels inside its command, where the server can check it without waiting
# for the device.
MAX_LITERAL_BYTES = 256 << 10

_READ_IT = "a seqwire tensor's values are on the server; pass its numpy()"

_T = TypeVar("_T")


class Tensor(HasMode[Mode]):
    """An array on the server, or a view of one. Sessions and operations make them.

    Operations are queued and return at once; only reading the values waits. Indexing, `T`,
    `permute` and `reshape` give views, which share their storage and keep it alive.
    """

    __array_priority__ = 1000  # `array + tensor` is ours to compute.
    __slots__ = ("__weakref__", "_dtype", "_handle", "_is_view", "_layout", "_shape")

    def __init__(
        self, handle: Handle, shape: Shape, dtype: str, layout: Layout | None = None
    ) -> None:
        self._handle: Handle | None = handle
        self._shape = shape
        self._dtype = dtype
        self._layout = layout  # None for the whole tensor, as it was made.
        self._is_view = False

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> str:
        """The name of the type: float16, bfloat16, float32, float64, int32 or int64."""
        return self._dtype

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

    @operation("read")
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
        return self._link.request(Command(read=pb.Read(source=self._operand())), collect)

    def _read(self) -> tuple[Command, Download]:
        return Command(read=pb.Read(source=self._operand())), Download(self._shape, self._dtype)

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

    @operation("index")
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

    @operation("permute")
    def permute(self, *axes: int | Sequence[int]) -> Tensor[Mode]:
        """A view whose axis i is this tensor's `axes[i]`."""
        return self._view(self._place.permute(as_sizes("axes", *axes)))

    @operation("reshape")
    def reshape(self, *shape: int | Sequence[int]) -> Tensor[Mode]:
        """A view of another shape, in which one size may be -1. Raises where it would copy."""
        return self._view(self._place.reshape(as_sizes("shape", *shape)))

    # Copies

    def contiguous(self) -> Tensor[Mode]:
        """A new, dense tensor with the same values. It always copies."""
        return self.astype(self._dtype)

    @operation("cast")
    def astype(self, dtype: DTypeLike) -> Tensor[Mode]:
        """A new tensor of another type. Floats become integers by rounding towards zero."""
        result = new_tensor(self._link, self._shape, checks.dtype_name(dtype))
        cast = pb.Cast(result=result._id, source=self._operand(), dtype=DTYPES.number(result.dtype))
        self._link.send(Command(cast=cast))
        return result

    @operation("copy")
    def copy_from(self, array: TensorLike) -> Self:
        """Overwrite the values with those of `array`, which broadcasts to this shape."""
        source = argument(self._link, "source", array, self._dtype)
        tensors.copy(self, source)
        self._link.send(Command(copy=pb.Copy(target=self._operand(), source=source._operand())))
        return self

    def __setitem__(self, key: object, value: TensorLike) -> None:
        self[key].copy_from(value)

    # Arithmetic

    def __add__(self, other: TensorLike) -> Tensor[Mode]:
        return self._arithmetic("add", self, other)

    def __radd__(self, other: TensorLike) -> Tensor[Mode]:
        array = updated(other, self.__array__)
        return self._arithmetic("add", other, self) if array is None else array

    def __iadd__(self, other: TensorLike) -> Self:
        return self.copy_from(self + other)

    def __sub__(self, other: TensorLike) -> Tensor[Mode]:
        return self._arithmetic("subtract", self, other)

    def __rsub__(self, other: TensorLike) -> Tensor[Mode]:
        array = updated(other, self.__array__)
        return self._arithmetic("subtract", other, self) if array is None else array

    def __isub__(self, other: TensorLike) -> Self:
        return self.copy_from(self - other)

    def __mul__(self, other: TensorLike) -> Tensor[Mode]:
        return self._arithmetic("multiply", self, other)

    def __rmul__(self, other: TensorLike) -> Tensor[Mode]:
        array = updated(other, self.__array__)
        return self._arithmetic("multiply", other, self) if array is None else array

    def __imul__(self, other: TensorLike) -> Self:
        return self.copy_from(self * other)

    def __truediv__(self, other: TensorLike) -> Tensor[Mode]:
        return self._arithmetic("divide", self, other)

    def __rtruediv__(self, other: TensorLike) -> Tensor[Mode]:
        array = updated(other, self.__array__)
        return self._arithmetic("divide", other, self) if array is None else array

    def __itruediv__(self, other: TensorLike) -> Self:
        return self.copy_from(self / other)

    def __neg__(self) -> Tensor[Mode]:
        return self * -1

    def __matmul__(self, other: TensorLike) -> Tensor[Mode]:
        return self._matmul(self, other)

    def __rmatmul__(self, other: TensorLike) -> Tensor[Mode]:
        array = updated(other, self.__array__)
        return self._matmul(other, self) if array is None else array

    @operation("arithmetic")
    def _arithmetic(self, operator: str, left: TensorLike, right: TensorLike) -> Tensor[Mode]:
        a, b = self._pair(left, right)
        result = new_tensor(self._link, tensors.arithmetic(operator, a, b), self._dtype)
        arithmetic = pb.Arithmetic(
            result=result._id, operator=OPERATORS.number(operator), a=a._operand(), b=b._operand()
        )
        self._link.send(Command(arithmetic=arithmetic))
        return result

    @operation("matmul")
    def _matmul(self, left: TensorLike, right: TensorLike) -> Tensor[Mode]:
        a, b = self._pair(left, right)
        result = new_tensor(self._link, tensors.matmul(a, b), self._dtype)
        matmul = pb.Matmul(result=result._id, a=a._operand(), b=b._operand())
        self._link.send(Command(matmul=matmul))
        return result

    def _pair(self, a: TensorLike, b: TensorLike) -> tuple[Argument, Argument]:
        return argument(self._link, "a", a, self._dtype), argument(self._link, "b", b, self._dtype)

    # For the rest of the package

    def _held(self, name: str = "tensor") -> Handle:
        if self._handle is None:
            raise invalid(name, "freed", "a tensor that still has its storage", "NOT_FOUND")
        return self._handle

    @property
    def _link(self) -> Link:
        return self._held().link

    @property
    def _id(self) -> int:
        return self._held().id

    @property
    def _place(self) -> Layout:
        return self._layout or Layout.dense(self._shape)

    def _view(self, layout: Layout | None = None) -> Tensor[Mode]:
        """Another reference to the storage: to `layout`, or else to the same elements."""
        shape = layout.shape if layout else self._shape
        kind = _class_of(len(shape), self._dtype)
        view = kind(self._held(), shape, self._dtype, layout or self._layout)
        view._is_view = True
        return view

    def _operand(self) -> pb.Operand:
        if self._layout is None:
            return pb.Operand(handle=self._held().id)
        return pb.Operand(handle=self._held().id, view=pb.View(**self._layout._asdict()))


TensorLike: TypeAlias = Tensor | ArrayLike
Argument: TypeAlias = Tensor | HostArray


@functools.cache
def _class_of(rank: int, dtype: str) -> type[Tensor[Any]]:
    if rank not in (1, 2) or dtype not in checks.FLOATS:
        return Tensor
    from seqwire._matrix import Matrix, Vector

    return Vector if rank == 1 else Matrix


def new_tensor(link: Link, shape: Shape, dtype: str) -> Tensor[Any]:
    """Name the result of a command that is yet to be sent."""
    return _class_of(len(shape), dtype)(link.new_handle(), shape, dtype)


def converted(tensor: Tensor[Mode], dtype: str | None) -> Tensor[Mode]:
    """The tensor itself, unless another type is asked for."""
    return tensor.astype(dtype) if dtype and dtype != tensor.dtype else tensor


def read_all(tensors: Iterable[Tensor]) -> Steps[list[NDArray[Any]]]:
    """In one round trip."""
    arrays = []
    for future in [tensor.fetch() for tensor in tensors]:
        arrays.append((yield future))
    return arrays


def upload(link: Link, array: HostArray) -> Tensor:
    data = array.bytes.data
    return upload_pieces(link, array.shape, array.dtype, lambda start, stop: data[start:stop])


def upload_pieces(
    link: Link, shape: Shape, dtype: str, cut: Callable[[int, int], memoryview]
) -> Tensor:
    """`cut` gives the tensor's bytes from one offset to before another."""
    tensor, total = new_tensor(link, shape, dtype), checks.nbytes(shape, dtype)
    start = pb.Upload(result=tensor._id, dtype=DTYPES.number(dtype), shape=shape)
    if total < BULK_BYTES:
        start.data, total = bytes(cut(0, total)), 0
    link.send(Command(upload=start))
    step = chunk_bytes(total)
    for offset in range(0, total, step):
        piece = cut(offset, min(offset + step, total))
        chunk = pb.UploadChunk(handle=tensor._id, offset_bytes=offset).SerializeToString()
        link.send_encoded(opening(UPLOAD_PATH[1:], (b"", chunk), len(piece)), piece)
    return tensor


def overwrite(target: Tensor, source: HostArray) -> None:
    """Fill a dense tensor a piece at a time, so that the server needs no room for a second copy."""
    flat, item = target.reshape(-1), checks.ITEM_BYTES[source.dtype]
    for start in range(0, len(source.bytes), MAX_LITERAL_BYTES):
        data = source.bytes[start : start + MAX_LITERAL_BYTES].tobytes()
        piece = flat[start // item : (start + len(data)) // item]
        literal = pb.Literal(dtype=DTYPES.number(source.dtype), shape=piece.shape, data=data)
        copy = pb.Copy(target=piece._operand(), source=pb.Operand(literal=literal))
        target._link.send(Command(copy=copy))


def resident(link: Link, name: str, value: object, dtype: str | None) -> Tensor[Any]:
    """Take a tensor of this session as it is, and upload an array-like as `dtype`."""
    if not isinstance(value, Tensor):
        return upload(link, HostArray(name, value, dtype))
    if value._held(name).link is not link:
        raise invalid(name, "a tensor of another session", "one of this session", "NOT_FOUND")
    return value


def argument(link: Link, name: str, value: object, dtype: str | None) -> Argument:
    """As `resident`, but a small array waits to travel in the command. Keep the result until
    the command is sent: an upload is freed when it goes."""
    if isinstance(value, Tensor):
        return resident(link, name, value, dtype)
    return dispatched(link, HostArray(name, value, dtype))


def dispatched(link: Link, array: HostArray) -> Argument:
    return array if len(array.bytes) <= MAX_LITERAL_BYTES else upload(link, array)


def optional(link: Link, name: str, value: object, dtype: str) -> Argument | None:
    return None if value is None else argument(link, name, value, dtype)


def operands(**arguments: Argument | None) -> dict[str, Any]:
    """The fields of a command for those of its arguments that were given."""
    return {name: value._operand() for name, value in arguments.items() if value is not None}


def as_sizes(name: str, *given: Any) -> Shape:
    """Read integers that come one by one or in one sequence."""
    sizes = given[0] if len(given) == 1 and np.iterable(given[0]) else given
    return tuple(checks.integer(name, size, -MAX_ELEMENTS, MAX_ELEMENTS) for size in sizes)
