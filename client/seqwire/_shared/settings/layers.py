"""Settings of the layers with one input and one output."""

from dataclasses import dataclass

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, Shape
from seqwire._shared.settings.rnn import RnnSettings


@dataclass
class LinearSettings:
    in_features: int
    out_features: int
    bias: bool = True
    dtype: str = "float32"
    precision: str = "exact"

    def __post_init__(self) -> None:
        self.in_features = checks.integer("in_features", self.in_features, 1)
        self.out_features = checks.integer("out_features", self.out_features, 1)
        self.bias = checks.flag("bias", self.bias)
        self.dtype = checks.dtype_name(self.dtype, FLOATS)
        checks.choice("precision", self.precision, ("fast", "exact"))

    def parameter_shapes(self) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {"weight": (self.out_features, self.in_features)}
        return shapes | {"bias": (self.out_features,)} if self.bias else shapes


@dataclass
class EmbeddingSettings:
    num_embeddings: int
    embedding_dim: int
    padding_idx: int | None = None
    dtype: str = "float32"
    precision: str = "exact"

    def __post_init__(self) -> None:
        self.num_embeddings = rows = checks.integer("num_embeddings", self.num_embeddings, 1)
        self.embedding_dim = checks.integer("embedding_dim", self.embedding_dim, 1)
        if self.padding_idx is not None:
            self.padding_idx = checks.integer("padding_idx", self.padding_idx, -rows, rows - 1)
            self.padding_idx %= rows
        self.dtype = checks.dtype_name(self.dtype, FLOATS)
        checks.choice("precision", self.precision, ("fast", "exact"))

    def parameter_shapes(self) -> dict[str, Shape]:
        return {"weight": (self.num_embeddings, self.embedding_dim)}


@dataclass
class DropoutSettings:
    p: float = 0.5

    def __post_init__(self) -> None:
        self.p = checks.number("p", self.p, 1, closed=True)

    def parameter_shapes(self) -> dict[str, Shape]:
        return {}


FeedforwardSettings = LinearSettings | EmbeddingSettings | DropoutSettings
LayerSettings = FeedforwardSettings | RnnSettings


def parameter_dtype(settings: LayerSettings) -> str:
    return "float32" if isinstance(settings, DropoutSettings) else checks.sum_dtype(settings.dtype)
