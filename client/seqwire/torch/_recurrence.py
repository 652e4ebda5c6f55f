"""One call of a recurrent module, forward and backward. Each waits for the server once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray

from seqwire._rnn.layer import RnnRun
from seqwire._session.session import Session
from seqwire._shared.settings.rnn import RnnSettings
from seqwire._tensor.tensor import Tensor, converted
from seqwire.torch import _transforms
from seqwire.torch._autograd import Gradients, first_order, uncompiled
from seqwire.torch._layouts import Layout
from seqwire.torch._mirror import Mirror


@dataclass
class Call:
    """Its inputs are x, h, c and the weights, and its outputs y, h and c. States may be None.

    Attributes:
        name: the module's, for errors.
        training: the pass applies dropout or may run backward.
        seed: of its dropout masks.
    """

    name: str
    mirror: Mirror
    settings: RnnSettings
    layout: Layout
    training: bool
    seed: int
    _run: RnnRun | None = None
    _version: int = 0

    def forward(self, inputs: Sequence[Any]) -> Gradients:
        with self.mirror.held() as gpu:
            run = self._start(gpu, inputs)
            outputs = _read(self.layout.from_frames(run.y), run.h, run.c)
            run.y.free()
            self._run, self._version = run, self.mirror.version
        return tuple(_tensor(output, inputs[0].dtype) for output in outputs)

    def backward(
        self, inputs: Sequence[Any], upstream: Gradients, needed: Sequence[bool]
    ) -> Gradients:
        with self.mirror.held() as gpu:
            run, self._run = self._run, None
            # A retained graph has used its pass up, or a later call has brought other weights.
            if run is None or self._version != self.mirror.version:
                run = self._start(gpu, inputs)
            sums = _chosen(self.mirror.gradients(), needed[3:])
            for gradient in sums:
                gradient.copy_from(0)
            dy, dh, dc = upstream
            if dy is None:
                grads = run.backward(gpu.zeros(run.y.shape, run.y.dtype), dh, dc)
            else:
                grads = run.backward(self.layout.to_frames(gpu.tensor(dy)), dh, dc)

            dx = self.layout.from_frames(grads.x) if needed[0] else None
            flat = None
            if sums:  # One long read costs less than many short ones.
                joined = gpu.concatenate([gradient.reshape(-1) for gradient in sums])
                flat = converted(joined, dtype_name(inputs[3].dtype))
            *leading, weights = _read(
                dx, grads.h if needed[1] else None, grads.c if needed[2] else None, flat
            )
        # NumPy splits it, since PyTorch's views would share a storage and a version counter.
        ends = list(accumulate(gradient.size for gradient in sums))
        pieces = iter(() if weights is None else np.split(weights, ends[:-1]))
        return *(_tensor(gradient, inputs[0].dtype) for gradient in leading), *(
            _tensor(next(pieces).reshape(weight.shape), inputs[3].dtype) if wanted else None
            for weight, wanted in zip(inputs[3:], needed[3:], strict=True)
        )

    def _start(self, gpu: Session, inputs: Sequence[Any]) -> RnnRun:
        x, h, c, *weights = inputs
        layer = self.mirror.update(gpu, self.settings, weights, self.training)
        if self.settings.dropout:
            layer._set_random_state(self.seed)
        frames = self.layout.to_frames(gpu.tensor(x))
        return layer.forward(frames, self.layout.lengths, h, c, training=self.training)


class Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: torch.Tensor | None) -> Gradients:
        ctx.call = call
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        return call.forward(inputs)

    @staticmethod
    def jvp(ctx: Any, *_: torch.Tensor | None) -> NoReturn:
        _transforms.refuse_forward_mode(ctx.call.name)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *upstream: torch.Tensor | None) -> Gradients:
        _transforms.check_not_transformed(ctx.call.name)
        _transforms.check_not_batched(ctx.call.name, *upstream)
        inputs, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        gradients = first_order(
            lambda: ctx.call.backward(inputs, upstream, needed), *inputs, *upstream
        )
        return None, *gradients


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _chosen(tensors: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor]:
    return [tensor for tensor, keep in zip(tensors, wanted, strict=True) if keep]


def _read(*tensors: Tensor | None) -> list[NDArray[Any] | None]:
    """Ask for all before waiting for any."""
    reads = [None if each is None else each.fetch() for each in tensors]
    return [None if read is None else read.result() for read in reads]


def _tensor(array: NDArray[Any] | None, dtype: torch.dtype) -> torch.Tensor | None:
    """Copy only for bfloat16, which is read as float32."""
    return None if array is None else torch.from_numpy(array).to(dtype)
