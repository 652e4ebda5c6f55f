"""Layers with one input and one output: Linear, Embedding and Dropout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from numpy.typing import DTypeLike

from seqwire._layer import Layer
from seqwire._link import Handle
from seqwire._mode import HasMode, Mode
from seqwire._session import Session
from seqwire._shared.rules import checks
from seqwire._shared.rules.checks import FLOATS, Shape, operation
from seqwire._shared.rules.layers import (
    DropoutSettings,
    EmbeddingSettings,
    FeedforwardSettings,
    LinearSettings,
)
from seqwire._tensor import Tensor, TensorLike, argument, new_tensor
from seqwire.v1 import layer_pb2 as pb
from seqwire.v1.compute_pb2 import Command

_X = TypeVar("_X", bound=Tensor | None, covariant=True)


@dataclass(frozen=True)
class Gradients(Generic[_X]):
    """`x` is the gradient for a layer's input: None for an embedding, whose input is indexes."""

    x: _X


class Run(HasMode[Mode], Generic[_X, Mode]):
    """One forward pass. `y` is its output."""

    def __init__(self, handle: Handle, y: Tensor[Mode], dx_shape: Shape | None) -> None:
        self.y = y
        self._handle = handle
        self._y = y.shape, y.dtype
        self._dx_shape = dx_shape

    def __repr__(self) -> str:
        return f"Run(y={self.y!r})"

    @operation("layer_backward")
    def backward(self, dy: TensorLike, *, retain: bool = False) -> Gradients[_X]:
        """Add to the layer's gradients, given the gradient for `y`.

        The pass must have been made with `training=True`, and neither its input nor the weights
        written to since. What it saved is released, unless `retain` asks to keep it for another.
        """
        link, (shape, dtype) = self._handle.link, self._y
        upstream = argument(link, "dy", dy, dtype)
        checks.matches("dy", upstream, shape, dtype)
        dx: Any = None if self._dx_shape is None else new_tensor(link, self._dx_shape, dtype)
        backward = pb.LayerBackward(
            run=self._handle.id,
            dy=upstream._operand(),
            retain=checks.flag("retain", retain),
            result_dx=0 if dx is None else dx._id,
        )
        link.send(Command(layer_backward=backward))
        return Gradients(dx)


class _Feedforward(Layer[Mode], Generic[_X, Mode]):
    _settings: FeedforwardSettings
    _input_dtype: str  # What an array-like becomes.

    @operation("layer_forward")
    def forward(self, x: TensorLike, *, training: bool = False) -> Run[_X, Mode]:
        """Run the layer. `training` applies dropout and keeps what `backward` needs."""
        given = argument(self._link, "x", x, self._input_dtype)
        y = new_tensor(self._link, *self._settings.output(given))
        handle = self._link.new_handle()
        forward = pb.LayerForward(
            layer=self._id,
            x=given._operand(),
            training=checks.flag("training", training),
            result_run=handle.id,
            result_y=y._id,
        )
        self._link.send(Command(layer_forward=forward))
        return Run(handle, y, given.shape if given.dtype in FLOATS else None)


class Linear(_Feedforward[Tensor[Mode], Mode]):
    """y [..., out_features] = x [..., in_features] @ weight.T + bias."""

    _kind, _message = "linear", pb.LinearSettings

    @operation("create_layer")
    def __init__(
        self,
        gpu: Session[Mode],
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        dtype: DTypeLike = "float32",
    ) -> None:
        self._input_dtype = checks.dtype_name(dtype, FLOATS)
        super().__init__(gpu, LinearSettings(in_features, out_features, bias, self._input_dtype))


class Embedding(_Feedforward[None, Mode]):
    """y [..., embedding_dim] = weight[x], for integers x from 0 to num_embeddings - 1.

    The row `padding_idx` starts as zeros and gets no gradient.
    """

    _kind, _message, _input_dtype = "embedding", pb.EmbeddingSettings, "int64"

    @operation("create_layer")
    def __init__(
        self,
        gpu: Session[Mode],
        num_embeddings: int,
        embedding_dim: int,
        *,
        padding_idx: int | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        name = checks.dtype_name(dtype, FLOATS)
        super().__init__(gpu, EmbeddingSettings(num_embeddings, embedding_dim, padding_idx, name))


class Dropout(_Feedforward[Tensor[Mode], Mode]):
    """In training, zeroes each element with probability `p` and divides the others by 1 - p.
    Otherwise it copies. The output has the type of the input."""

    _kind, _message, _input_dtype = "dropout", pb.DropoutSettings, "float"

    @operation("create_layer")
    def __init__(self, gpu: Session[Mode], p: float = 0.5) -> None:
        super().__init__(gpu, DropoutSettings(p))
