"""Settings of CTC."""

from dataclasses import dataclass

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, Shape, Typed


@dataclass
class CtcSettings:
    input: str = "logits"
    blank: int = 0
    zero_infinity: bool = False
    max_label_length: int | None = None
    dtype: str | None = None
    batch_first: bool = False
    engine: str = "auto"
    deterministic: bool = True

    def __post_init__(self) -> None:
        checks.choice("input", self.input, ("logits", "log_probs", "probs"))
        self.blank = checks.integer("blank", self.blank, 0)
        self.zero_infinity = checks.flag("zero_infinity", self.zero_infinity)
        if self.max_label_length is not None:
            self.max_label_length = checks.integer("max_label_length", self.max_label_length, 0)
        if self.dtype is not None:
            self.dtype = checks.dtype_name(self.dtype, FLOATS)
        self.batch_first = checks.flag("batch_first", self.batch_first)
        checks.choice("engine", self.engine, ("auto", "fused", "cudnn"))
        self.deterministic = checks.flag("deterministic", self.deterministic)

    def widest(self, shape: Shape) -> Typed:
        """A stand-in for the x of that shape that needs the most memory."""
        widest = "float16" if self.engine == "cudnn" else "float64"  # Halves need copies.
        return checks.Described(checks.valid_shape("shape", shape), self.dtype or widest)
