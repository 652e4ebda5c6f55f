"""Settings of recurrent layers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, Shape

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
BIASES = {"double": ("bias_ih", "bias_hh"), "single": ("bias_ih",), "none": ()}
MAX_LAYERS = 256


def batch_sizes(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many sequences have each frame. Given those numbers, it gives the sorted lengths back."""
    return np.asarray(len(lengths) - np.add.accumulate(np.bincount(lengths)[:-1]), np.int64)


def longest_first(lengths: NDArray[np.int64]) -> NDArray[np.intp]:
    """The order of the sequences within a frame of a packed batch."""
    return (-lengths).argsort(kind="stable")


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
