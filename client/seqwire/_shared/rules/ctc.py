"""Settings and shape rules of CTC."""

from dataclasses import dataclass

from seqwire._shared.rules import checks
from seqwire._shared.rules.checks import FLOATS, INTEGERS, Shape, Typed

REDUCTIONS = ("none", "sum", "mean")
MAX_BEAM = 256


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

    def scores(self, x: Typed, input_lengths: Typed | None) -> tuple[int, int]:
        """Check a batch of scores, and return its numbers of frames and sequences."""
        checks.has_dtype("x", x, *([self.dtype] if self.dtype else FLOATS))
        frames, batch = checks.frames_and_batch(x, self.batch_first, "classes")
        if self.blank >= x.shape[2]:
            raise checks.invalid("blank", self.blank, f"one of the {x.shape[2]} classes of x")
        if max(x.shape) > checks.MAX_SIZE:
            raise checks.invalid("x.shape", x.shape, f"no axis longer than {checks.MAX_SIZE}")
        if input_lengths is not None:
            checks.matches("input_lengths", input_lengths, (batch,), *INTEGERS)
        return frames, batch


def check_labels(batch: int, labels: Typed, label_lengths: Typed | None) -> None:
    checks.has_dtype("labels", labels, *INTEGERS)
    flat = len(labels.shape) == 1
    if not flat and labels.shape[:-1] != (batch,):
        raise checks.invalid("labels.shape", labels.shape, f"({batch}, longest) or one flat axis")
    if label_lengths is not None:
        checks.matches("label_lengths", label_lengths, (batch,), *INTEGERS)
    elif flat:
        raise checks.invalid("label_lengths", "missing", "a count for each sequence of flat labels")


def check_search(beam: object, nbest: object) -> tuple[int, int]:
    width = checks.integer("beam", beam, 1, MAX_BEAM)
    return width, checks.integer("nbest", nbest, 1, width)
