"""Settings and shape rules of recurrent layers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.rules import checks
from seqwire._shared.rules.checks import FLOATS, INTEGERS, Shape, Typed

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
BIASES = {"double": ("bias_ih", "bias_hh"), "single": ("bias_ih",), "none": ()}
MAX_LAYERS = 256
MAX_BATCH_FRAMES = 2**30  # Frames times sequences.


def longest_first(lengths: NDArray[np.int64]) -> NDArray[np.intp]:
    """The order of the sequences within a frame of a packed batch."""
    return (-lengths).argsort(kind="stable")


class RnnShapes(NamedTuple):
    """The shapes of one pass. Only an LSTM has c."""

    x: Shape
    y: Shape
    h: Shape
    c: Shape | None


@dataclass(kw_only=True)
class RnnSettings:
    cell: str = "lstm"
    input_size: int
    hidden_size: int
    num_layers: int = 1
    bidirectional: bool = False
    bias: str = "double"
    proj_size: int = 0
    dropout: float = 0.0
    batch_first: bool = False
    dtype: str = "float32"
    precision: str = "fast"
    engine: str = "auto"

    def __post_init__(self) -> None:
        checks.choice("cell", self.cell, GATES)
        self.input_size = checks.integer("input_size", self.input_size, 1)
        self.hidden_size = checks.integer("hidden_size", self.hidden_size, 1)
        self.num_layers = checks.integer("num_layers", self.num_layers, 1, MAX_LAYERS)
        self.bidirectional = checks.flag("bidirectional", self.bidirectional)
        checks.choice("bias", self.bias, BIASES)
        self.proj_size = checks.integer("proj_size", self.proj_size, 0, self.hidden_size - 1)
        if self.proj_size and self.cell != "lstm":
            raise checks.invalid("proj_size", self.proj_size, "0, since only an LSTM projects")
        self.dropout = checks.number("dropout", self.dropout, 1, closed=True)
        self.batch_first = checks.flag("batch_first", self.batch_first)
        self.dtype = checks.dtype_name(self.dtype, FLOATS)
        checks.choice("precision", self.precision, ("fast", "exact"))
        checks.choice("engine", self.engine, ("auto", "fused", "cudnn"))

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def gates(self) -> int:
        return GATES[self.cell]

    @property
    def output_size(self) -> int:
        """The size of h."""
        return self.proj_size or self.hidden_size

    def suffixes(self, layer: int) -> list[str]:
        """How the names of a layer's parameters end, for each direction."""
        return [f"_l{layer}", f"_l{layer}_reverse"][: self.directions]

    def layer_shapes(self, layer: int) -> dict[str, Shape]:
        """The parameters of one direction of a layer, without their suffix."""
        rows = self.gates * self.hidden_size
        width = self.directions * self.output_size if layer else self.input_size
        shapes: dict[str, Shape] = {
            "weight_ih": (rows, width),
            "weight_hh": (rows, self.output_size),
        }
        shapes |= dict.fromkeys(BIASES[self.bias], (rows,))
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        return shapes

    def parameter_shapes(self) -> dict[str, Shape]:
        return {
            name + suffix: shape
            for layer in range(self.num_layers)
            for suffix in self.suffixes(layer)
            for name, shape in self.layer_shapes(layer).items()
        }

    def forward(
        self, x: Typed, lengths: Typed | None, h: Typed | None, c: Typed | None
    ) -> RnnShapes:
        checks.has_dtype("x", x, self.dtype)
        frames, batch = checks.frames_and_batch(x, self.batch_first, "input_size")
        if x.shape[2] != self.input_size:
            raise checks.invalid("x.shape", x.shape, f"input_size = {self.input_size} last")
        if frames * batch > MAX_BATCH_FRAMES:
            raise checks.invalid("x.shape", x.shape, "at most 2**30 frames in the whole batch")
        if lengths is not None:
            checks.matches("lengths", lengths, (batch,), *INTEGERS)
        states = self.num_layers * self.directions, batch
        shapes = RnnShapes(
            x=x.shape,
            y=(*x.shape[:2], self.directions * self.output_size),
            h=(*states, self.output_size),
            c=(*states, self.hidden_size) if self.cell == "lstm" else None,
        )
        self._check_state("h", h, shapes.h)
        self._check_state("c", c, shapes.c)
        return shapes

    def padded(self, rows: Typed, lengths: Typed | None, frames: int) -> Typed:
        """What x would be with its padding, where it comes without."""
        if len(rows.shape) != 2 or rows.shape[1] != self.input_size:
            expected = f"two axes, with input_size = {self.input_size} last, beside packed_frames"
            raise checks.invalid("x.shape", rows.shape, expected)
        if lengths is None or len(lengths.shape) != 1:
            got = "missing" if lengths is None else f"of shape {lengths.shape}"
            raise checks.invalid("lengths", got, "one for each sequence, beside packed_frames")
        axes = checks.integer("packed_frames", frames, 0), lengths.shape[0]
        shape = (*(axes[::-1] if self.batch_first else axes), self.input_size)
        return checks.Described(checks.valid_shape("x.shape", shape), rows.dtype)

    def backward(self, shapes: RnnShapes, dy: Typed, dh: Typed | None, dc: Typed | None) -> None:
        checks.matches("dy", dy, shapes.y, self.dtype)
        self._check_state("dh", dh, shapes.h)
        self._check_state("dc", dc, shapes.c)

    def _check_state(self, name: str, given: Typed | None, shape: Shape | None) -> None:
        if given is None:
            return
        if shape is None:
            raise checks.invalid(name, "given", f"none, since a {self.cell} cell has only h")
        checks.matches(name, given, shape, self.dtype)
