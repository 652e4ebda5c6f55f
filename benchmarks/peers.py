"""One recurrent problem, and the ways to solve it that seqwire is measured against.

Every peer gets its batch sorted and packed beforehand. seqwire does both while it is timed.
"""

import copy
import functools
from collections.abc import Callable, Iterator

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import seqwire
from harness import error, require
from seqwire._shared.settings.rnn import RnnSettings
from seqwire_server.backends import open_backend
from seqwire_server.backends.interface.rnn import Parameters
from shapes import Shape

# The most that a result may be off for its time to count.
MOST_ERROR = {"float32": 2e-3, "float16": 1e-2, "bfloat16": 5e-2}
CUDNN_ALGORITHMS = {
    "standard": 0,
    "persistent": 1,
    "persistent, dynamic": 2,
    "persistent, small": 3,
}

backend = functools.cache(lambda: open_backend("cuda", 0))


class Problem:
    """Weights, inputs and an upstream gradient, all exact in `dtype`, and the float64 answer."""

    def __init__(self, cell: str, shape: Shape, dtype: str, scale: float = 1.0) -> None:
        self.cell, self.shape, self.dtype = cell, shape, dtype
        self.settings = RnnSettings(cell=cell, dtype=dtype, **shape.options)
        kind = getattr(torch, dtype)
        self.model = getattr(torch.nn, cell.upper())(**shape.options).to("cuda", kind)
        self.model.flatten_parameters()
        widths = shape.inputs, shape.directions * shape.hidden
        x, dy = (torch.randn(shape.frames, shape.batch, width, device="cuda") for width in widths)
        self.x, self.dy = x.to(kind), (scale * dy).to(kind)
        self.packed = [pack_padded_sequence(each, shape.lengths) for each in (self.x, self.dy)]
        self.truth = self.padded(self.pytorch(copy.deepcopy(self.model).double()))

    def pytorch(self, model: torch.nn.Module | None = None) -> list[torch.Tensor]:
        """y, and the gradients for x and each parameter."""
        model = model or self.model
        x, dy = (each.data.detach().to(model.weight_hh_l0.dtype) for each in self.packed)
        x.requires_grad_()
        if self.shape.ragged:
            y = model(self.packed[0]._replace(data=x))[0].data
        else:  # It is quicker unpacked.
            y = model(x.view(self.x.shape))[0].flatten(0, 1)
        return [y, *torch.autograd.grad(y, [x, *model.parameters()], dy)]

    def padded(self, results: list[torch.Tensor]) -> list[torch.Tensor]:
        packed = (self.packed[0]._replace(data=rows) for rows in results[:2])
        return [*(pad_packed_sequence(each)[0] for each in packed), *results[2:]]

    def errors(self, results: list) -> list[float]:
        """Those of y, and then of as many gradients as are given."""
        return [error(got, truth) for got, truth in zip(results, self.truth, strict=False)]

    def seqwire(self, gpu: seqwire.Session, engine: str = "auto") -> tuple[seqwire.Rnn, Callable]:
        rnn = seqwire.Rnn(gpu, self.cell, dtype=self.dtype, engine=engine, **self.shape.options)
        rnn.load_state_dict({k: v.float().cpu() for k, v in self.model.state_dict().items()})
        x, dy = (gpu.tensor(each.cpu().float(), self.dtype) for each in (self.x, self.dy))
        lengths = self.shape.lengths

        def work() -> list[seqwire.Tensor]:
            run = rnn.forward(x, lengths, training=True)
            return [run.y, run.backward(dy).x]

        return rnn, work

    def cudnn(self) -> Iterator[tuple[str, Callable]]:
        """Bare cuDNN calls in CUDA graphs, by each algorithm and layout that takes the batch."""
        from seqwire_server.backends.cuda.cudnn.library import cudnn
        from seqwire_server.backends.cuda.cudnn.slots import Pass, Slot
        from seqwire_server.backends.cuda.cudnn.weights import Stack

        def as_torch(array) -> torch.Tensor:
            return torch.from_dlpack(array.view("uint8")).view(self.x.dtype)

        parameters = Parameters(backend(), self.settings)
        for name, array in parameters.by_name(parameters.values).items():
            torch.from_dlpack(array).copy_(getattr(self.model, name).detach())
        torch.cuda.synchronize()
        stack = Stack(backend(), self.settings, self.dtype, parameters, range(self.shape.layers))
        stack.repack()

        for name, algorithm in CUDNN_ALGORITHMS.items():
            if self.shape.ragged and name != "standard":
                continue  # The persistent algorithms refuse.
            for padded in (False, True)[: 1 + self.shape.ragged]:
                try:
                    if name == "persistent, dynamic":
                        descriptor = stack.descriptor(algorithm, padded)
                        cudnn()("BuildRNNDynamic", cudnn().handle, descriptor, self.shape.batch)
                    buffers = Pass(Slot(stack, self.shape.lengths, True, algorithm, padded))
                    given = (self.x, self.dy) if padded else (each.data for each in self.packed)
                    for target, source in zip((buffers.x, buffers.dy), given, strict=True):
                        as_torch(target).copy_(source.view(target.shape))
                    torch.cuda.synchronize()
                    buffers.forward()
                    buffers.backward()
                except seqwire.UnsupportedError:
                    continue

                def work(buffers: Pass = buffers) -> None:
                    buffers.replay(buffers.forward)
                    buffers.replay(buffers.backward)

                work()
                found = [as_torch(buffers.y), as_torch(buffers.dx)]
                if padded:
                    found = [each.view(*self.x.shape[:2], -1) for each in found]
                    found = [pack_padded_sequence(each, self.shape.lengths).data for each in found]
                require(
                    f"cuDNN {name}", max(self.errors(self.padded(found))), MOST_ERROR[self.dtype]
                )
                yield f"{name}, padded" if padded else name, work
