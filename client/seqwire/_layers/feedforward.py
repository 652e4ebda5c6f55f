"""Layers with one input and one output: Linear, Embedding and Dropout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from numpy.typing import DTypeLike

from seqwire._layers.layer import Layer
from seqwire._mode import HasMode, Mode
from seqwire._session.session import Session, link_of
from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, reported_as
from seqwire._shared.operations import TABLE
from seqwire._shared.settings.layers import (
    DropoutSettings,
    EmbeddingSettings,
    FeedforwardSettings,
    LinearSettings,
)
from seqwire._tensor.calls import send_prepared
from seqwire._tensor.references import Held
from seqwire._tensor.tensor import Tensor, TensorLike
from seqwire._tensor.uploads import argument
from seqwire.v1 import layer_pb2 as pb

_X = TypeVar("_X", bound=Tensor | None, covariant=True)


@dataclass(frozen=True)
class Gradients(Generic[_X]):
    """`x` is the gradient for a layer's input: None for an embedding, whose input is indexes."""

    x: _X


class Run(HasMode[Mode], Generic[_X, Mode]):
    """One forward pass. `y` is its output."""

    def __init__(self, handle: Held, y: Tensor[Mode]) -> None:
        self.y = y
        self._run = handle

    def __repr__(self) -> str:
        return f"Run(y={self.y!r})"

    @reported_as("layer_backward")
    def backward(self, dy: TensorLike, *, retain: bool = False) -> Gradients[_X]:
        """Add to the layer's gradients, given the gradient for `y`.

        The pass must have been made with `training=True`, and neither its input nor the weights
        written to since. What it saved is released, unless `retain` asks to keep it for another.
        """
        link = self._run.handle.link
        upstream = argument(link, "dy", dy, self._run.settings.y.dtype)
        arguments = {"run": self._run, "dy": upstream, "retain": retain}
        return Gradients(*send_prepared(link, TABLE["layer_backward"], arguments))


class _Feedforward(Layer[Mode], Generic[_X, Mode]):
    _settings: FeedforwardSettings
    _input_dtype: str  # What an array-like becomes.

    def __init__(self, gpu: Session[Mode], settings: FeedforwardSettings) -> None:
        if getattr(settings, "precision", None) == "fast":  # An older server would ignore it.
            link_of(gpu).require_revision(3, f'{type(self).__name__}(precision="fast")')
        super().__init__(gpu, settings)

    def _arguments(self) -> dict[str, Any]:
        """Without the default precision, which version 0.1 would not read."""
        return dict(each for each in vars(self._settings).items() if each != ("precision", "exact"))

    @reported_as("layer_forward")
    def forward(self, x: TensorLike, *, training: bool = False) -> Run[_X, Mode]:
        """Run the layer. `training` applies dropout and keeps what `backward` needs."""
        given = argument(self._link, "x", x, self._input_dtype)
        arguments = {"layer": self._held(), "x": given, "training": training}
        y, run = send_prepared(self._link, TABLE["layer_forward"], arguments)
        return Run(run, y)


class Linear(_Feedforward[Tensor[Mode], Mode]):
    """y [..., out_features] = x [..., in_features] @ weight.T + bias.

    Args:
        dtype: the type of the activations.
        precision: "fast" lets the GPU round factors, as TF32 does or to `dtype`; "exact" is IEEE.
    """

    _kind, _message = "linear", pb.LinearSettings

    @reported_as("create_layer")
    def __init__(
        self,
        gpu: Session[Mode],
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        dtype: DTypeLike = "float32",
        precision: str = "exact",
    ) -> None:
        name = self._input_dtype = checks.dtype_name(dtype, FLOATS)
        super().__init__(gpu, LinearSettings(in_features, out_features, bias, name, precision))


class Embedding(_Feedforward[None, Mode]):
    """y [..., embedding_dim] = weight[x], for integers x from 0 to num_embeddings - 1.

    The row `padding_idx` starts as zeros and gets no gradient. `dtype` and `precision` are as in
    `Linear`, but there is no product here, so both precisions give the same results.
    """

    _kind, _message, _input_dtype = "embedding", pb.EmbeddingSettings, "int64"

    @reported_as("create_layer")
    def __init__(
        self,
        gpu: Session[Mode],
        num_embeddings: int,
        embedding_dim: int,
        *,
        padding_idx: int | None = None,
        dtype: DTypeLike = "float32",
        precision: str = "exact",
    ) -> None:
        name = checks.dtype_name(dtype, FLOATS)
        settings = EmbeddingSettings(num_embeddings, embedding_dim, padding_idx, name, precision)
        super().__init__(gpu, settings)


class Dropout(_Feedforward[Tensor[Mode], Mode]):
    """In training, zeroes each element with probability `p` and divides the others by 1 - p.
    Otherwise it copies. The output has the type of the input."""

    _kind, _message, _input_dtype = "dropout", pb.DropoutSettings, "float"

    @reported_as("create_layer")
    def __init__(self, gpu: Session[Mode], p: float = 0.5) -> None:
        super().__init__(gpu, DropoutSettings(p))
