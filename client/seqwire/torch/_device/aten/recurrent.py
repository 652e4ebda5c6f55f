"""LSTM, GRU and RNN, each as one pass of a layer on the server."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from seqwire._shared.checks import FLOATS
from seqwire._shared.settings.rnn import RnnSettings
from seqwire.torch._autograd import Gradients
from seqwire.torch._device import memory
from seqwire.torch._device.aten.packing import Packing, lengths_of
from seqwire.torch._device.backward import backward_of
from seqwire.torch._device.generator import GENERATOR
from seqwire.torch._device.lowerings import composite
from seqwire.torch._device.recurrent_layers import Pass


@dataclass
class _Call:
    """
    Attributes:
        packing: None unless the batch is packed.
        seed: of the dropout masks, if there are any.
    """

    name: str
    settings: RnnSettings
    packing: Packing | None
    seed: int | None
    is_tracked: bool

    def start(self, inputs: tuple[Any, ...]) -> Pass:
        training = self.is_tracked or self.seed is not None
        lengths = None if self.packing is None else self.packing.lengths
        return Pass(self.settings, inputs, lengths, self.seed, training)

    def packed(self, padded: Tensor) -> Any:
        return padded if self.packing is None else self.packing.pack(padded)


class _Recurrence(torch.autograd.Function):
    """Its inputs are x, h, c and the weights, and its outputs y, h and c. c may be None."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> Gradients:
        run = call.start(inputs)
        (y, *states), run.outputs = run.outputs, []
        # Saved with a tensor, the pass is freed when autograd or checkpointing drops that.
        holder = torch.empty(0, device="cpu")
        vars(holder.untyped_storage())["run"] = run
        ctx.save_for_backward(holder, *inputs)
        ctx.set_materialize_grads(False)
        ctx.call, ctx.padded_shape = call, y.shape
        return call.packed(y), *states

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *final: Tensor | None) -> Gradients:
        call, (holder, *inputs) = ctx.call, ctx.saved_tensors
        needed = ctx.needs_input_grad[1:]
        retain = torch._C._autograd._get_current_graph_task_keep_graph()

        def compute() -> Gradients:
            # A hook that copies what is saved has lost the pass.
            run = getattr(holder.untyped_storage(), "run", None) or call.start(tuple(inputs))
            if dy is None:
                padded = inputs[0].new_zeros(ctx.padded_shape)
            else:
                padded = dy if call.packing is None else call.packing.pad(dy)
            dx, *rest = run.backward(inputs[3:], (padded, *final), retain, any(needed[3:]))
            found = call.packed(dx) if needed[0] else None, *rest
            return tuple(x if wanted else None for x, wanted in zip(found, needed, strict=True))

        return None, *backward_of(call.name, compute, *inputs, dy, *final)


def _run(
    name: str,
    x: Tensor,
    packing: Packing | None,
    hx: Any,
    weights: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    cell = name.removeprefix("rnn_")
    if cell == "lstm" and len(hx) != 2:
        raise RuntimeError("lstm expects two hidden states")
    h, c = hx if cell == "lstm" else (hx, None)
    for each in (x, h, *weights):
        memory.allocation_of(each)
    if (dtype := memory.dtype_name(x.dtype)) not in FLOATS:
        raise RuntimeError(f"{name} takes floating-point input, not {x.dtype}")
    hidden = (h if c is None else c).shape[-1]
    is_exact = dtype == "float32" and torch._C._get_fp32_precision_getter("cuda", "rnn") != "tf32"
    settings = RnnSettings(
        cell=cell,
        input_size=x.shape[-1],
        hidden_size=hidden,
        num_layers=layers,
        bidirectional=bidirectional,
        bias="double" if has_biases else "none",
        proj_size=0 if h.shape[-1] == hidden else h.shape[-1],
        dropout=dropout if train and layers > 1 else 0.0,
        dtype=dtype,
        precision="exact" if is_exact else "fast",
    )
    _check_weights(settings, x, weights)
    inputs = x, h, c, *weights
    is_tracked = torch.is_grad_enabled() and any(v is not None and v.requires_grad for v in inputs)
    seed = GENERATOR.draw() if settings.dropout else None
    outputs = _Recurrence.apply(_Call(f"aten.{name}", settings, packing, seed, is_tracked), *inputs)
    return tuple(each for each in outputs if each is not None)


def _check_weights(settings: RnnSettings, x: Tensor, weights: list[Tensor]) -> None:
    shapes = settings.parameter_shapes()
    if len(weights) != len(shapes):
        raise RuntimeError(f"Expected {len(shapes)} weights, got {len(weights)}")
    for (name, shape), weight in zip(shapes.items(), weights, strict=True):
        if weight.shape != shape:
            raise RuntimeError(f"Expected {name} of size {shape}, got {tuple(weight.shape)}")
        # Autocast leaves the weights in float32, which is how the server holds them.
        if weight.dtype != x.dtype and (weight.dtype, x.itemsize) != (torch.float32, 2):
            raise RuntimeError(
                "Input and parameter tensors are not the same dtype, found input tensor with "
                f"{x.dtype} and parameter tensor with {weight.dtype}"
            )


def _lower(name: str) -> None:
    @composite(f"{name}.input")
    def padded(x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
        *options, batch_first = rest
        y, *states = _run(name, x.transpose(0, 1) if batch_first else x, None, *options)
        return y.transpose(0, 1) if batch_first else y, *states

    @composite(f"{name}.data")
    def packed(rows: Tensor, batch_sizes: Tensor, *options: Any) -> tuple[Tensor, ...]:
        packing = Packing.of(lengths_of(batch_sizes, rows), len(batch_sizes))
        return _run(name, rows, packing, *options)


for _name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    _lower(_name)
