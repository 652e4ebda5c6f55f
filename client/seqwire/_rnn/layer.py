"""Recurrent layers."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from seqwire._layers.layer import Layer
from seqwire._link.waiting import Steps, waits
from seqwire._mode import HasMode, Mode
from seqwire._rnn.ragged import LongBatch, host_batch, upload_batch
from seqwire._rnn.state import RnnBackendState, RnnSlot
from seqwire._session.session import Session
from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, reported_as
from seqwire._shared.operations import TABLE
from seqwire._shared.operations.table import Arguments
from seqwire._shared.settings.rnn import RnnSettings
from seqwire._tensor.calls import queue, send_prepared
from seqwire._tensor.encoding import encode
from seqwire._tensor.references import Held
from seqwire._tensor.tensor import Tensor, TensorLike
from seqwire._tensor.uploads import argument, optional, resident
from seqwire.v1 import rnn_pb2 as pb
from seqwire.v1.compute_pb2 import Command


@dataclass(frozen=True)
class RnnGradients(HasMode[Mode]):
    """The gradients for a pass's input, zero in the padding, and for its initial states."""

    x: Tensor[Mode]
    h: Tensor[Mode]
    c: Tensor[Mode] | None


class RnnRun(HasMode[Mode]):
    """One forward pass.

    Attributes:
        y: [frames, batch, directions * (proj_size or hidden_size)], zero in the padding.
        h: the final state, [num_layers * directions, batch, proj_size or hidden_size].
        c: an LSTM's final cell state, [num_layers * directions, batch, hidden_size]; else None.
    """

    y: Tensor[Mode]
    h: Tensor[Mode]
    c: Tensor[Mode] | None

    def __init__(self, handle: Held, *results: Any) -> None:
        self.y, self.h, self.c = results
        self._run = handle

    def __repr__(self) -> str:
        return f"RnnRun(y={self.y!r}, h={self.h!r}, c={self.c!r})"

    @reported_as("rnn_backward")
    def backward(
        self,
        dy: TensorLike,
        dh: TensorLike | None = None,
        dc: TensorLike | None = None,
        *,
        retain: bool = False,
    ) -> RnnGradients[Mode]:
        """Add to the layer's gradients, given those for `y` and the final states (default 0).

        The pass must have been made with `training=True`, and the weights not written to since.
        What it saved is released, unless `retain` asks to keep it for another.
        """
        link, dtype = self._run.handle.link, self._run.settings.y.dtype
        states = {"dh": optional(link, "dh", dh, dtype), "dc": optional(link, "dc", dc, dtype)}
        upstream = argument(link, "dy", dy, dtype)
        arguments = {"run": self._run, "dy": upstream, **states}
        arguments |= {"retain": retain, "restored": False}
        return RnnGradients(*send_prepared(link, TABLE["rnn_backward"], arguments))


class Rnn(Layer[Mode]):
    """A stack of recurrent layers, with PyTorch's equations, gate order and parameter names.

    Args:
        cell: "lstm", "gru", "tanh" or "relu".
        bias: "double" (bias_ih and bias_hh), "single" (bias_ih) or "none".
        proj_size: project an LSTM's h to this smaller size. 0 for no projection.
        dropout: in training, the probability of dropping an output of any layer but the last.
        batch_first: x and y are [batch, frames, ...]. States keep their shape.
        dtype: the type of the activations.
        precision: "fast" lets the GPU round factors, as TF32 does or to `dtype`; "exact" is IEEE.
        engine: "fused" (seqwire's CUDA kernels), "cudnn", or "auto" for the faster.
    """

    _kind, _message = "rnn", pb.RnnSettings
    _settings: RnnSettings

    @reported_as("create_layer")
    def __init__(
        self,
        gpu: Session[Mode],
        cell: str,
        input_size: int,
        hidden_size: int,
        *,
        num_layers: int = 1,
        bidirectional: bool = False,
        bias: str = "double",
        proj_size: int = 0,
        dropout: float = 0.0,
        batch_first: bool = False,
        dtype: DTypeLike = "float32",
        precision: str = "fast",
        engine: str = "auto",
    ) -> None:
        settings = RnnSettings(
            cell=cell,
            input_size=input_size,
            hidden_size=hidden_size,
            num_layers=num_layers,
            bidirectional=bidirectional,
            bias=bias,
            proj_size=proj_size,
            dropout=dropout,
            batch_first=batch_first,
            dtype=checks.dtype_name(dtype, FLOATS),
            precision=precision,
            engine=engine,
        )
        super().__init__(gpu, settings)

    @reported_as("rnn_forward")
    def forward(
        self,
        x: TensorLike,
        lengths: TensorLike | None = None,
        h: TensorLike | None = None,
        c: TensorLike | None = None,
        *,
        training: bool = False,
    ) -> RnnRun[Mode]:
        """Run a batch of sequences.

        Args:
            x: [frames, batch, input_size]. The padding may hold anything, NaN too.
            lengths: [batch], each 0 to frames, in any order. Default: all frames.
            h, c: the initial states, shaped like those of `RnnRun`. Default: zeros.
            training: apply dropout, and keep what `backward` needs.
        """
        link, dtype = self._link, self._settings.dtype
        given = resident(link, "x", x, dtype) if isinstance(x, Tensor) else host_batch(x, dtype)
        counts = optional(link, "lengths", lengths, "int64")
        first_h, first_c = optional(link, "h", h, dtype), optional(link, "c", c, dtype)
        operation = TABLE["rnn_forward"]
        arguments: Arguments = {
            "layer": self._held(),
            "x": given,
            "lengths": counts,
            "h": first_h,
            "c": first_c,
            "training": training,
            "packed_frames": None,
        }
        if type(given) is LongBatch:
            _, made = operation.check(arguments)  # Before the upload. Packing changes no result.
            sent = upload_batch(link, given, counts, self._settings.batch_first)
            arguments["x"], arguments["packed_frames"] = sent
            *results, run = queue(link, encode(operation, arguments), made)
        else:
            *results, run = send_prepared(link, operation, arguments)
        return RnnRun(run, *results)

    @waits("get_rnn_state")
    def backend_state(self) -> Steps[RnnBackendState]:
        """Ask the server which engine runs this layer, why, and what it has cached."""
        query = Command(get_rnn_state=pb.GetRnnState(layer=self._id))
        state = (yield from self._link.ask(query)).rnn_state
        fields = _fields(RnnBackendState, state)
        fields["slots"] = tuple(RnnSlot(**_fields(RnnSlot, slot)) for slot in state.slots)
        return RnnBackendState(**fields)


def _fields(record: type, message: object) -> dict[str, Any]:
    return {field.name: getattr(message, field.name) for field in dataclasses.fields(record)}
