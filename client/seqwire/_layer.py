"""The base of all layers."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any, ClassVar

from seqwire._host import HostArray
from seqwire._mode import Mode
from seqwire._part import Part
from seqwire._session import Session, link_of
from seqwire._shared.rules.checks import operation
from seqwire._shared.rules.layers import LayerSettings, parameter_dtype
from seqwire._shared.wire import encode_settings
from seqwire._tensor import Tensor, new_tensor
from seqwire.v1 import layer_pb2 as pb
from seqwire.v1.compute_pb2 import Command, Reply
from seqwire.v1.tensor_pb2 import Copy


class Layer(Part[Mode]):
    """Parameters on the server, under PyTorch's names, each with a gradient that backward
    passes add to. Both are float64 in a float64 layer, and float32 in any other."""

    _message: ClassVar[Any]  # The class of its settings on the wire.

    def __init__(self, gpu: Session[Mode], settings: LayerSettings) -> None:
        super().__init__(link_of(gpu))
        self._settings = settings
        shapes, dtype = settings.parameter_shapes(), parameter_dtype(settings)
        self._state = {name: new_tensor(self._link, shapes[name], dtype) for name in shapes}
        self._gradients = {name: new_tensor(self._link, shapes[name], dtype) for name in shapes}
        parameters = [
            pb.Parameter(name=name, value=self._state[name]._id, gradient=gradient._id)
            for name, gradient in self._gradients.items()
        ]
        create = pb.CreateLayer(
            result=self._id,
            parameters=parameters,
            **{self._kind: encode_settings(settings, self._message)},
        )
        self._link.send(Command(create_layer=create))

    @operation("parameters")
    def parameters(self) -> dict[str, Tensor[Mode]]:
        """The parameters themselves, by name: writing to one changes the layer."""
        self._check_open()
        return {name: tensor._view() for name, tensor in self._state.items()}

    @operation("gradients")
    def gradients(self) -> dict[str, Tensor[Mode]]:
        """The accumulated gradients themselves, by the names of their parameters."""
        self._check_open()
        return {name: tensor._view() for name, tensor in self._gradients.items()}

    @operation("gradients")
    def zero_grad(self) -> None:
        """Zero the gradients, as an optimiser's step does. Steps pass over a parameter until its
        gradient is written again."""
        self._check_open()
        for gradient in self._gradients.values():
            zero = HostArray("zero", 0, gradient.dtype)._operand()
            self._link.send(
                Command(copy=Copy(target=gradient._operand(), source=zero, resets=True))
            )

    def close(self) -> None:
        super().close()
        self._gradients = {}

    def _get_random_state(self) -> Future[Reply]:
        command = Command(get_random_state=pb.GetRandomState(layer=self._id))
        return self._link.request(command, lambda reply: reply)

    def _set_random_state(self, state: int) -> None:
        self._link.send(Command(set_random_state=pb.SetRandomState(layer=self._id, state=state)))
