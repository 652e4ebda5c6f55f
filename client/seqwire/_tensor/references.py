"""References to what the server holds, apart from the methods that work on it."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, Self

from seqwire._link import Handle, Link
from seqwire._shared.checks import FLOATS, Shape, invalid
from seqwire._shared.layout import Layout
from seqwire.v1 import tensor_pb2 as pb

# The class of a floating tensor by its rank, and under None that of any other.
_CLASSES: dict[int | None, Any] = {}


class Resident:
    """The base of `Tensor`. A subclass that gives a `rank` is what such tensors are made as."""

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
        """The name of the type: float16, bfloat16, float32, float64, int32, int64, bool, uint8,
        int8 or int16."""
        return self._dtype

    def __init_subclass__(cls, **given: int | None) -> None:
        super().__init_subclass__()
        if "rank" in given:
            _CLASSES[given["rank"]] = cls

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

    def _operand(self) -> pb.Operand:
        operand = pb.Operand(handle=self._held().id)
        if self._layout is not None:
            operand.MergeFromString(encoded_view(self._layout))
        return operand


@functools.lru_cache(1024)
def encoded_view(layout: Layout) -> bytes:
    return pb.Operand(view=pb.View(**layout._asdict())).SerializeToString()


@dataclass(eq=False, slots=True)
class Held:
    """Another object, with what operations' rules need to know of it."""

    handle: Handle
    settings: Any

    @property
    def _id(self) -> int:
        return self.handle.id


@dataclass(frozen=True, eq=False)
class StructuredMatrix:
    """A constant operand on the server, from the method of `Session` that `kind` names: "sparse",
    "block_diagonal", "symmetric" or "triangular". `Session.tensor` makes it dense."""

    kind: str
    shape: Shape
    dtype: str
    _handle: Handle = field(repr=False)
    _transposed: bool = field(default=False, repr=False)

    @property
    def T(self) -> Self:  # noqa: N802
        """The transpose, which shares the values."""
        return replace(self, shape=self.shape[::-1], _transposed=not self._transposed)


def tensor_class(rank: int, dtype: str) -> Any:
    return (dtype in FLOATS and _CLASSES.get(rank)) or _CLASSES[None]


def new_tensor(link: Link, shape: Shape, dtype: str) -> Any:
    """Name the result of a command that is yet to be sent."""
    return tensor_class(len(shape), dtype)(Handle(link), shape, dtype)
