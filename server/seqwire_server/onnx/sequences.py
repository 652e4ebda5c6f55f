"""Running a model on padded batches of sequences, each with the result that it has alone."""

import contextlib
from collections.abc import Generator, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import Described, invalid
from seqwire.errors import InvalidArgumentError
from seqwire_server.backends import NUMPY_DTYPES, Array
from seqwire_server.objects import tensors
from seqwire_server.objects.scope import Scope
from seqwire_server.objects.tensors import Literal, Resident, Storage
from seqwire_server.onnx.model import Model
from seqwire_server.onnx.passes.lengths import LENGTHS, Masked, mask_padding
from seqwire_server.onnx.passes.rewriting import Pass
from seqwire_server.onnx.passes.tracks import Frames
from seqwire_server.onnx.runner import Runner, recognised
from seqwire_server.onnx.tracing import UndecidedError
from seqwire_server.onnx.values import Value

_T = TypeVar("_T")

_TRIED_LENGTHS = 16_001, 1001, 101  # The first that the graph takes shows how it treats time.
_TEST_FRAMES = 48
_TOLERANCES = {"float32": 1e-3, "float16": 5e-2}  # Of the error, beside the outputs' spread.
_MAX_REMEMBERED = 1 << 16


class SequenceRunner:
    """
    Args:
        input: the name of one that is [batch, time, ...].
        output: that of one that is [batch, frames, ...].
        mask: that of an input [batch, time] that is 1 on each item and 0 on its padding.

    Attributes:
        obstacle: why the items of a batch must all have its full length, if they must.
    """

    def __init__(
        self, scope: Scope, model: Model, input: str, output: str, mask: str | None = None
    ) -> None:
        graph = model.graph
        ports = {each.name: each for each in graph.inputs}
        outputs = [each for each in graph.outputs if each.name == output][:1]
        if {*ports} != {input, mask or input} or not outputs:
            expected = f"{input}{f' and {mask}' * bool(mask)}, and the output {output}"
            raise invalid("the model's inputs", ", ".join(ports), expected)
        self._input, self._mask = ports[input], ports[mask] if mask else None
        shape = self._input.shape or ()
        if len(shape) < 2 or [type(each) for each in shape[1:]] != [str] + [int] * len(shape[2:]):
            raise invalid(f"{input}.shape", shape, "a batch, a time that may vary, and fixed sizes")
        self._is_batched, self._features = type(shape[0]) is str, shape[2:]
        self.obstacle: str | None = None
        self._scope, self._frames, self._counts = scope, Frames(), dict[int, int]()
        self._runner = Runner(scope, model, outputs, self._masked)

    def prepare(self) -> Iterator[None]:
        """Follow the lengths through the graph, and then test that on a batch."""
        found = None
        for length in _TRIED_LENGTHS:
            shapes = self._shapes(1 + self._is_batched, length)
            try:
                values = yield from recognised((yield from self._trace(shapes)))
            except InvalidArgumentError:
                if length == _TRIED_LENGTHS[-1]:
                    raise
            else:
                found = yield from self._follow(values, shapes)
                break
        assert found is not None
        self.obstacle = self._lost(found)
        if found.frames and not self.obstacle:
            self._frames = found.frames
            self.obstacle = yield from self._tested()
        self._runner.drop_plans()

    def output_lengths(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """Each item's frames, or 0 if it is too short."""
        if self.obstacle:
            return np.array([self._traced_frames(each) for each in lengths.tolist()], np.int64)
        return np.maximum((lengths + self._frames.offset) // self._frames.step, 0) * (lengths > 0)

    def run(self, x: Array, lengths: NDArray[np.int64]) -> Generator[None, None, Array]:
        """Return a new float32 array. What it has after an item's frames means nothing."""
        backend = self._scope.backend
        if self.obstacle and (lengths != x.shape[1]).any():
            raise invalid("lengths", lengths, f"all {x.shape[1]}, since {self.obstacle}")
        if not self._is_batched and len(x) > 1:
            rows = []
            for row in range(len(x)):
                rows.append((yield from self.run(x[row : row + 1], lengths[row : row + 1])))
            return backend.xp.concatenate(rows)
        given = Resident(backend, 0, Storage(x.shape, "float32", x))
        inputs: dict[str, tensors.Value] = {self._input.name: given}
        inputs[LENGTHS] = Literal(backend, np.array(lengths, np.int64), "int64")
        if mask := self._mask:
            ones = (np.arange(x.shape[1]) < lengths[:, None]).astype(NUMPY_DTYPES[mask.dtype])
            inputs[mask.name] = Literal(backend, ones, mask.dtype)
        [result] = yield from self._runner.run(inputs)
        return backend.dense(result.array, "float32")

    def _shapes(self, batch: int, length: int) -> dict[str, Described]:
        shape: Any = batch, length, *self._features
        shapes = {self._input.name: Described(shape, self._input.dtype)}
        return shapes | (
            {self._mask.name: Described(shape[:2], self._mask.dtype)} if self._mask else {}
        )

    def _trace(self, shapes: Mapping[str, Described]) -> Pass:
        try:
            return (yield from self._runner.trace(shapes))
        except UndecidedError:
            got = "one whose shapes or branches depend on its inputs' values"
            raise invalid("the model", got, "one whose frames follow from the length") from None

    def _follow(
        self, values: list[Value], shapes: Mapping[str, Described]
    ) -> Generator[None, None, Masked]:
        return mask_padding(values[0], self._input.name, shapes[self._input.name].shape[0])

    def _lost(self, found: Masked) -> str | None:
        """A graph that takes a mask may see to the padding itself. The test will tell."""
        if found.lost_at and not (self._mask and found.frames):
            return f"the lengths cannot be followed through the graph's {found.lost_at}"
        return None if found.frames else "the output's second axis is not the input's time"

    def _masked(self, values: list[Value], shapes: Mapping[str, Described]) -> Pass:
        if self.obstacle:
            return values
        found = yield from self._follow(values, shapes)
        if found.output.shape[1] > 1 and (self._lost(found) or found.frames != self._frames):
            shape = shapes[self._input.name].shape
            raise invalid(
                f"{self._input.name}.shape", shape, "a length that the graph treats like others"
            )
        return [found.output]

    def _tested(self) -> Generator[None, None, str | None]:
        """The rules cannot see a size that the graph uses as a number, as in a sum over it."""
        backend, (offset, step) = self._scope.backend, self._frames
        frames = np.array([_TEST_FRAMES, _TEST_FRAMES * 5 // 8, _TEST_FRAMES // 3 + 1])
        lengths = np.maximum(frames * step - offset + np.arange(3) * (step - 1) // 2, 1)
        shape = self._shapes(3, int(lengths[0]))[self._input.name].shape
        noise = np.random.default_rng(0).standard_normal(shape, np.float32)
        noise[0] = 4 * noise[0] + 2  # So that a mean or a peak of the whole batch shows.
        try:
            together = backend.to_host((yield from self.run(backend.from_host(noise), lengths)))
            for row in 1, 2:
                own = backend.from_host(noise[row : row + 1, : lengths[row]].copy())
                [alone] = backend.to_host((yield from self.run(own, lengths[row : row + 1])))
                error = np.sqrt(np.mean((together[row, : len(alone)] - alone) ** 2))
                if not error <= _TOLERANCES[self._runner.model.dtype] * alone.std():
                    return "padding changes the graph's results, even with masks"
        except InvalidArgumentError:
            return "the graph does not treat all lengths alike"
        return None

    def _traced_frames(self, length: int) -> int:
        if length not in self._counts:
            if len(self._counts) == _MAX_REMEMBERED:
                self._counts.clear()
            self._counts[length] = 0
            with contextlib.suppress(InvalidArgumentError):  # It is too short.
                self._counts[length] = _finished(self._trace(self._shapes(1, length)))[0].shape[1]
        return self._counts[length]


def _finished(work: Generator[None, None, _T]) -> _T:
    try:
        while True:
            next(work)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
