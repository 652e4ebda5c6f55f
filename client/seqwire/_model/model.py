"""A model on the server."""

from __future__ import annotations

import os
import unicodedata
from pathlib import Path
from typing import Any, Self

from numpy.typing import DTypeLike

from seqwire._link import Handle, Link
from seqwire._link.waiting import Steps, finish_now, waits
from seqwire._mode import HasMode, Mode
from seqwire._model.upload import upload_model
from seqwire._shared import checks
from seqwire._shared.checks import invalid, reported_as
from seqwire._shared.model_messages import decode_port
from seqwire._shared.onnx_files import Port
from seqwire._tensor.references import tensor_class
from seqwire._tensor.tensor import Tensor, TensorLike
from seqwire._tensor.uploads import argument
from seqwire._transcribe.methods import Transcribing
from seqwire.v1.compute_pb2 import Command
from seqwire.v1.model_pb2 import RunModel

_REVISION = 4


class Model(Transcribing[Mode]):
    """An ONNX model, read here and kept for this session. `Session.model` gives a served one.

    A blocking session waits until the server has accepted it. With asyncio, a refusal is raised
    by the next call that waits.

    Args:
        path: its file. Weights in other files must be in that folder, or below it.
        dtype: "float16" computes a float32 model's products in that type. Its inputs and outputs
            keep theirs.

    Attributes:
        name: that of a served model, and otherwise None.
        inputs, outputs: the `name`, `dtype` and `shape` of each. A size that may vary is a string.
    """

    @reported_as("create_model")
    def __init__(
        self, gpu: HasMode[Mode], path: str | os.PathLike[str], dtype: DTypeLike = "float32"
    ) -> None:
        if not isinstance(link := getattr(gpu, "_link", None), Link):
            raise invalid("gpu", repr(gpu), "a session, from seqwire.connect or seqwire.local")
        link.require_revision(_REVISION, "seqwire.Model")
        self._link: Link = link
        self.name: str | None = None
        self._handle: Handle | None
        self.inputs: list[Port]
        self.outputs: list[Port]
        dtype = checks.dtype_name(dtype, ("float32", "float16"))
        self._handle, self.inputs, self.outputs = upload_model(link, Path(path), dtype)
        if not link.for_asyncio:
            finish_now(link.drain())

    @classmethod
    def _served(cls, link: Link, name: str) -> Self:
        link.require_revision(_REVISION, "Session.model")
        graphs = {each.name: each for each in link.server.graphs}
        names = [*dict.fromkeys([*graphs, *(each.name for each in link.server.models)])]
        spellings = {unicodedata.normalize("NFC", each): each for each in names}
        found = name if name in names else spellings.get(unicodedata.normalize("NFC", str(name)))
        if found is None:
            expected = f"one of the server's models: {', '.join(names) or 'it has none'}"
            raise invalid("name", repr(name), expected, "NOT_FOUND")
        model, graph = cls.__new__(cls), graphs.get(found)
        model._link, model.name, model._handle = link, found, None
        model.inputs = [*map(decode_port, graph.inputs)] if graph else []
        model.outputs = [*map(decode_port, graph.outputs)] if graph else []
        return model

    def __repr__(self) -> str:
        inputs, outputs = ([each.name for each in own] for own in (self.inputs, self.outputs))
        name = "" if self.name is None else f"{self.name!r}, "
        return f"Model({name}inputs={inputs}, outputs={outputs})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free an uploaded model on the server. Any later use of it is an error."""
        self._handle = None

    @waits("run_model")
    def run(self, /, **inputs: TensorLike) -> Steps[dict[str, Tensor[Mode]]]:
        """Run the graph, and return its outputs by name.

        Array-likes are converted to the inputs' types. It waits to hear the outputs' shapes, but
        not for the device.
        """
        link, command = self._link, Command(run_model=RunModel())
        if self.name is not None:
            command.run_model.name = self.name
        elif self._handle is not None:
            command.run_model.model = self._handle.id
        else:
            raise invalid("Model", "closed", "an open one", "NOT_FOUND")
        dtypes = {each.name: each.dtype for each in self.inputs}
        given: dict[str, Any] = {n: argument(link, n, x, dtypes.get(n)) for n, x in inputs.items()}
        for name, each in given.items():
            command.run_model.inputs.add(name=name, tensor=each._operand())
        handles = [link.new_handle() for _ in self.outputs]
        command.run_model.results.extend(each.id for each in handles)
        shapes = [tuple(x.sizes) for x in (yield from link.ask(command)).output_shapes.shapes]
        return {
            port.name: tensor_class(len(shape), port.dtype)(handle, shape, port.dtype)
            for port, handle, shape in zip(self.outputs, handles, shapes, strict=True)
        }
