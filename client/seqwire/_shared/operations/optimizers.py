"""Optimisers' steps. The server's `objects/optimizers.py` runs them."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar

from seqwire._shared import checks
from seqwire._shared.checks import Described, Typed, invalid
from seqwire._shared.operations.parameters import Flag, Parameter, Real, Result
from seqwire._shared.operations.table import operation
from seqwire._shared.settings.optimizers import (
    MAX_PAIRS,
    OWN_FIELDS,
    AdamSettings,
    Settings,
    SgdSettings,
)

OPTIMIZER = "an optimiser"

_F = TypeVar("_F", bound=Callable[..., Any])

Optimizer: TypeAlias = Annotated[Any, Parameter("object", noun=OPTIMIZER)]
Groups: TypeAlias = Annotated[Any, Parameter("operand", None, ("float64",))]

_adam, _sgd = map(functools.lru_cache(64), (AdamSettings, SgdSettings))  # They are only read.


def _step(algorithm: str, kind: type[Settings]) -> Callable[[_F], _F]:
    columns = ["size", *OWN_FIELDS[kind]]

    def rule(optimizer: Any, groups: Typed | None) -> list[Described]:
        if optimizer.settings != algorithm:
            raise invalid("settings", algorithm, f"{optimizer.settings}, the optimiser's algorithm")
        if groups is not None:
            checks.has_dtype("groups", groups, "float64")
            if groups.shape[1:] != (len(columns),):
                raise invalid("groups.shape", groups.shape, f"rows of {', '.join(columns)}")
            checks.integer("len(groups)", groups.shape[0], 1, MAX_PAIRS)
        return [Described((), "float64")]

    results = {"norm": Result("", "float64")}
    return operation(label="optimizer_step", results=results, rule=rule, staged=True)


@_step("adam", AdamSettings)
def adam_step(
    optimizer: Optimizer,
    lr: Real = AdamSettings.lr,
    weight_decay: Real = 0.0,
    decoupled: Flag = False,
    max_grad_norm: Real = None,
    beta1: Real = AdamSettings.beta1,
    beta2: Real = AdamSettings.beta2,
    eps: Real = AdamSettings.eps,
    groups: Groups = None,
) -> Any:
    """Clip the gradients, update the values by Adam, and zero the gradients. Give their norm.
    `groups` is as in the protocol's OptimizerStep."""
    settings = _adam(lr, weight_decay, decoupled, max_grad_norm, beta1, beta2, eps)
    return optimizer.step(settings, groups)


@_step("sgd", SgdSettings)
def sgd_step(
    optimizer: Optimizer,
    lr: Real = SgdSettings.lr,
    weight_decay: Real = 0.0,
    decoupled: Flag = False,
    max_grad_norm: Real = None,
    momentum: Real = 0.0,
    groups: Groups = None,
) -> Any:
    """The same by gradient descent with momentum."""
    settings = _sgd(lr, weight_decay, decoupled, max_grad_norm, momentum)
    return optimizer.step(settings, groups)
