"""Settings and shape rules of the layers with one input and one output."""

from dataclasses import dataclass

from seqwire._shared.rules import checks
from seqwire._shared.rules.checks import FLOATS, INTEGERS, Shape, Typed
from seqwire._shared.rules.rnn import RnnSettings


@dataclass
class LinearSettings:
    in_features: int
    out_features: int
    bias: bool = True
    dtype: str = "float32"

    def __post_init__(self) -> None:
        self.in_features = checks.integer("in_features", self.in_features, 1)
        self.out_features = checks.integer("out_features", self.out_features, 1)
        self.bias = checks.flag("bias", self.bias)
        self.dtype = checks.dtype_name(self.dtype, FLOATS)

    def parameter_shapes(self) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {"weight": (self.out_features, self.in_features)}
        return shapes | {"bias": (self.out_features,)} if self.bias else shapes

    def output(self, x: Typed) -> tuple[Shape, str]:
        checks.has_dtype("x", x, self.dtype)
        if x.shape[-1:] != (self.in_features,):
            raise checks.invalid("x.shape", x.shape, f"in_features = {self.in_features} last")
        return (*x.shape[:-1], self.out_features), self.dtype


@dataclass
class EmbeddingSettings:
    num_embeddings: int
    embedding_dim: int
    padding_idx: int | None = None
    dtype: str = "float32"

    def __post_init__(self) -> None:
        self.num_embeddings = rows = checks.integer("num_embeddings", self.num_embeddings, 1)
        self.embedding_dim = checks.integer("embedding_dim", self.embedding_dim, 1)
        if self.padding_idx is not None:
            self.padding_idx = checks.integer("padding_idx", self.padding_idx, -rows, rows - 1)
            self.padding_idx %= rows
        self.dtype = checks.dtype_name(self.dtype, FLOATS)

    def parameter_shapes(self) -> dict[str, Shape]:
        return {"weight": (self.num_embeddings, self.embedding_dim)}

    def output(self, x: Typed) -> tuple[Shape, str]:
        checks.has_dtype("x", x, *INTEGERS)
        return checks.valid_shape("y.shape", (*x.shape, self.embedding_dim)), self.dtype


@dataclass
class DropoutSettings:
    p: float = 0.5

    def __post_init__(self) -> None:
        self.p = checks.number("p", self.p, 1, closed=True)

    def parameter_shapes(self) -> dict[str, Shape]:
        return {}

    def output(self, x: Typed) -> tuple[Shape, str]:
        checks.has_dtype("x", x, *FLOATS)
        return x.shape, x.dtype


FeedforwardSettings = LinearSettings | EmbeddingSettings | DropoutSettings
LayerSettings = FeedforwardSettings | RnnSettings


def parameter_dtype(settings: LayerSettings) -> str:
    return "float32" if isinstance(settings, DropoutSettings) else checks.sum_dtype(settings.dtype)
