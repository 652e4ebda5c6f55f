"""The base of all layers."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any, ClassVar

from seqwire._layers.part import Part
from seqwire._mode import Mode
from seqwire._session.session import Session, link_of
from seqwire._shared.checks import reported_as
from seqwire._shared.settings.layers import LayerSettings, parameter_dtype
from seqwire._shared.wire import encode_settings
from seqwire._tensor.calls import call
from seqwire._tensor.references import new_tensor
from seqwire._tensor.tensor import Tensor
from seqwire.v1 import layer_pb2 as pb
from seqwire.v1.compute_pb2 import Command, Reply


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

    @reported_as("parameters")
    def parameters(self) -> dict[str, Tensor[Mode]]:
        """The parameters themselves, by name: writing to one changes the layer."""
        self._check_open()
        return {name: tensor._view() for name, tensor in self._state.items()}

    @reported_as("gradients")
    def gradients(self) -> dict[str, Tensor[Mode]]:
        """The accumulated gradients themselves, by the names of their parameters."""
        self._check_open()
        return {name: tensor._view() for name, tensor in self._gradients.items()}

    @reported_as("gradients")
    def zero_grad(self) -> None:
        """Zero the gradients, as an optimiser's step does. Steps pass over a parameter until its
        gradient is written again."""
        self._check_open()
        for gradient in self._gradients.values():
            call(self._link, "copy", gradient, 0, resets=True)

    def close(self) -> None:
        super().close()
        self._gradients = {}

    def _get_random_state(self) -> Future[Reply]:
        command = Command(get_random_state=pb.GetRandomState(layer=self._id))
        return self._link.request(command, lambda reply: reply)

    def _set_random_state(self, state: int) -> None:
        self._link.send(Command(set_random_state=pb.SetRandomState(layer=self._id, state=state)))
