"""Settings of the optimisers."""

from collections.abc import Sequence
from dataclasses import dataclass

from seqwire._shared import checks
from seqwire._shared.checks import Typed

MAX_PAIRS = 10_000  # Keeps an optimiser's description within one message.

# What each algorithm remembers of a value, under PyTorch's names.
MOMENTS = {"adam": ("exp_avg", "exp_avg_sq"), "sgd": ("momentum_buffer",)}


@dataclass
class StepSettings:
    lr: float = 1e-3
    weight_decay: float = 0.0
    decoupled: bool = False
    max_grad_norm: float | None = None

    def __post_init__(self) -> None:
        self.lr = checks.number("lr", self.lr)
        self.weight_decay = checks.number("weight_decay", self.weight_decay)
        self.decoupled = checks.flag("decoupled", self.decoupled)
        if self.max_grad_norm is not None:
            self.max_grad_norm = checks.number("max_grad_norm", self.max_grad_norm, closed=True)


@dataclass
class AdamSettings(StepSettings):
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        self.beta1 = checks.number("betas[0]", self.beta1, 1)
        self.beta2 = checks.number("betas[1]", self.beta2, 1)
        self.eps = checks.number("eps", self.eps)


@dataclass
class SgdSettings(StepSettings):
    momentum: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.momentum = checks.number("momentum", self.momentum)


def check_pairs(pairs: Sequence[tuple[Typed, Typed]]) -> None:
    checks.integer("the number of parameters", len(pairs), 1, MAX_PAIRS)
    for index, (value, gradient) in enumerate(pairs):
        checks.has_dtype(f"value[{index}]", value, "float32", "float64")
        checks.matches(f"gradient[{index}]", gradient, value.shape, value.dtype)
