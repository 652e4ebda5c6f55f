"""Settings of the optimisers."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import Typed
from seqwire.errors import InvalidArgumentError

MAX_PAIRS = 10_000  # Keeps an optimiser's description within one message.

# What each algorithm remembers of a value, under PyTorch's names.
MOMENTS = {"adam": ("exp_avg", "exp_avg_sq"), "sgd": ("momentum_buffer",)}

_CHECKS: dict[str, Callable[[Any], Any]] = {
    "lr": lambda value: checks.number("lr", value),
    "weight_decay": lambda value: checks.number("weight_decay", value),
    "decoupled": lambda value: checks.flag("decoupled", value),
    "max_grad_norm": lambda value: (
        None if value is None else checks.number("max_grad_norm", value, closed=True)
    ),
    "beta1": lambda value: checks.number("betas[0]", value, 1),
    "beta2": lambda value: checks.number("betas[1]", value, 1),
    "eps": lambda value: checks.number("eps", value),
    "momentum": lambda value: checks.number("momentum", value),
}


@dataclass
class StepSettings:
    lr: float = 1e-3
    weight_decay: float = 0.0
    decoupled: bool = False
    max_grad_norm: float | None = None

    def __post_init__(self) -> None:
        fields = vars(self)
        for name, value in fields.items():
            fields[name] = _CHECKS[name](value)

    def changed(self, name: str, value: Any) -> Self:
        """A copy with another value for one field. The others are not checked again."""
        copy = object.__new__(type(self))
        copy.__dict__ = {**self.__dict__, name: _CHECKS[name](value)}
        return copy


@dataclass
class AdamSettings(StepSettings):
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8


@dataclass
class SgdSettings(StepSettings):
    momentum: float = 0.0


Settings = AdamSettings | SgdSettings


class Group(NamedTuple):
    """So many consecutive values of an optimiser. All its groups have one `max_grad_norm`."""

    size: int
    settings: Settings


# The settings in which groups may differ.
OWN_FIELDS: dict[type, list[str]] = {
    kind: [field.name for field in dataclasses.fields(kind) if field.name != "max_grad_norm"]
    for kind in (AdamSettings, SgdSettings)
}


def encode_groups(groups: Sequence[Group]) -> NDArray[np.float64]:
    """The table that OptimizerStep.groups in the protocol describes."""
    names = OWN_FIELDS[type(groups[0].settings)]
    rows = [[size, *(getattr(settings, name) for name in names)] for size, settings in groups]
    return np.array(rows, np.float64)


def decode_groups(table: NDArray[np.float64], shared: Settings) -> list[Group]:
    names, groups = OWN_FIELDS[type(shared)], []
    for index, (size, *row) in enumerate(table.tolist()):
        fields = dict(zip(names, row, strict=True))
        fields["decoupled"] = _whole(fields["decoupled"])
        with reported_in(f"groups[{index}]"):
            count = checks.integer("size", _whole(size), 0, MAX_PAIRS)
            groups.append(Group(count, dataclasses.replace(shared, **fields)))
    return groups


def _whole(number: float) -> float:
    return int(number) if number.is_integer() else number


@contextlib.contextmanager
def reported_in(group: str) -> Iterator[None]:
    """Name the group in the error for one of its settings."""
    try:
        yield
    except InvalidArgumentError as error:
        raise checks.invalid(f"{group}.{error.argument}", error.got, error.expected) from None


def check_pairs(pairs: Sequence[tuple[Typed, Typed]]) -> None:
    checks.integer("the number of parameters", len(pairs), 1, MAX_PAIRS)
    for index, (value, gradient) in enumerate(pairs):
        checks.has_dtype(f"value[{index}]", value, "float32", "float64")
        checks.matches(f"gradient[{index}]", gradient, value.shape, value.dtype)
