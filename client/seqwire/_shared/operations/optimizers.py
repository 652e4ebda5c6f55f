"""Optimisers' steps. The server's `objects/optimizers.py` runs them."""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar

from seqwire._shared.checks import Described, invalid
from seqwire._shared.operations.parameters import Flag, Parameter, Real, Result
from seqwire._shared.operations.table import operation
from seqwire._shared.settings.optimizers import AdamSettings, SgdSettings

OPTIMIZER = "an optimiser"

_F = TypeVar("_F", bound=Callable[..., Any])

Optimizer: TypeAlias = Annotated[Any, Parameter("object", noun=OPTIMIZER)]


def _step(algorithm: str) -> Callable[[_F], _F]:
    def rule(optimizer: Any) -> list[Described]:
        if optimizer.settings != algorithm:
            raise invalid("settings", algorithm, f"{optimizer.settings}, the optimiser's algorithm")
        return [Described((), "float64")]

    return operation(label="optimizer_step", results={"norm": Result("", "float64")}, rule=rule)


@_step("adam")
def adam_step(
    optimizer: Optimizer,
    lr: Real = AdamSettings.lr,
    weight_decay: Real = 0.0,
    decoupled: Flag = False,
    max_grad_norm: Real = None,
    beta1: Real = AdamSettings.beta1,
    beta2: Real = AdamSettings.beta2,
    eps: Real = AdamSettings.eps,
) -> Any:
    """Clip the gradients, update the values by Adam, and zero the gradients. Give their norm."""
    return optimizer.step(
        AdamSettings(lr, weight_decay, decoupled, max_grad_norm, beta1, beta2, eps)
    )


@_step("sgd")
def sgd_step(
    optimizer: Optimizer,
    lr: Real = SgdSettings.lr,
    weight_decay: Real = 0.0,
    decoupled: Flag = False,
    max_grad_norm: Real = None,
    momentum: Real = 0.0,
) -> Any:
    """The same by gradient descent with momentum."""
    return optimizer.step(SgdSettings(lr, weight_decay, decoupled, max_grad_norm, momentum))
