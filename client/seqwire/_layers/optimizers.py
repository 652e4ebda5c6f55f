"""Optimisers."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from seqwire._layers.layer import Layer
from seqwire._layers.part import SKIPPED, Part
from seqwire._mode import Mode
from seqwire._shared import checks
from seqwire._shared.checks import reported_as
from seqwire._shared.programs import check_recordable
from seqwire._shared.settings.optimizers import (
    MOMENTS,
    AdamSettings,
    SgdSettings,
    StepSettings,
    check_pairs,
)
from seqwire._shared.wire import ALGORITHMS, encode_settings
from seqwire._tensor.calls import call
from seqwire._tensor.references import Held, new_tensor
from seqwire._tensor.tensor import Tensor
from seqwire._tensor.uploads import resident
from seqwire.v1 import optimizer_pb2 as pb
from seqwire.v1.compute_pb2 import Command

Trainable: TypeAlias = Layer[Mode] | tuple[Tensor[Mode], Tensor[Mode]]

_T = TypeVar("_T")


class _Setting(Generic[_T]):
    """An attribute that is kept in the optimiser's settings, and checked when assigned."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: Optimizer | None, owner: type) -> _T:
        value: Any = self if optimizer is None else getattr(optimizer._settings, self._name)
        return value  # type: ignore[no-any-return]

    def __set__(self, optimizer: Optimizer, value: _T) -> None:
        optimizer._change(**{self._name: value})


class Optimizer(Part[Mode]):
    """Updates layers, or (value, gradient) pairs of tensors, as PyTorch's optimisers do.

    Attributes, which may be assigned between steps:
        lr: the learning rate.
        weight_decay: this times the value is added to the clipped gradient.
        decoupled: instead, multiply the value by 1 - lr * weight_decay, as AdamW does.
        max_grad_norm: scale the gradients down to this norm, taken over all of them.
    """

    _message: ClassVar[Any]  # The class of its settings on the wire.

    lr = _Setting[float]()
    weight_decay = _Setting[float]()
    decoupled = _Setting[bool]()
    max_grad_norm = _Setting[float | None]()

    def __init__(
        self, parts: Layer[Mode] | Iterable[Trainable[Mode]], settings: StepSettings
    ) -> None:
        pairs = _pairs([parts] if isinstance(parts, Layer) else parts)
        check_pairs(pairs)
        super().__init__(link := pairs[0][0]._link)
        self._settings = settings
        self._state = {"steps": new_tensor(link, (), "int64")}
        create = pb.CreateOptimizer(
            result=self._id,
            algorithm=ALGORITHMS.number(self._kind),
            result_steps=self._state["steps"]._id,
        )
        if link.revision >= 2:
            self._state[SKIPPED] = new_tensor(link, (len(pairs),), "int64")
            create.result_skipped = self._state[SKIPPED]._id
        for index, (value, gradient) in enumerate(pairs):
            moments = {
                f"{index}.{name}": new_tensor(link, value.shape, value.dtype)
                for name in MOMENTS[self._kind]
            }
            self._state |= moments
            create.slots.add(
                value=resident(link, f"value[{index}]", value, None)._operand(),
                gradient=resident(link, f"gradient[{index}]", gradient, None)._operand(),
                result_moments=[moment._id for moment in moments.values()],
            )
        link.send(Command(create_optimizer=create))

    @reported_as("optimizer_step")
    def step(self) -> Tensor[Mode]:
        """Clip the gradients, update the values and zero the gradients.

        A value whose gradient nothing has written since the last step stays as it is.
        Returns the norm of the gradients before clipping, as a float64 scalar. If that is not
        finite, the gradients are zeroed and nothing else changes.
        """
        held = Held(self._check_open(), self._kind)
        norm: Tensor[Mode] = call(self._link, f"{self._kind}_step", held, **vars(self._settings))[0]
        if recorder := self._link.recorder:
            recorder.optimizers[self._id] = partial(self._step_command, self._id)
        return norm

    def _given(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        if SKIPPED in state:
            self._link.require_revision(2, "a state in which some values have missed steps")
        counts = self._state.get(SKIPPED)
        return state if counts is None else {SKIPPED: [0] * counts.size, **state}

    def _change(self, **settings: Any) -> None:
        if self._link.recorder:  # Every step of a run takes the settings of that moment.
            check_recordable(f"a change of {' and '.join(settings)}")
        self._settings = dataclasses.replace(self._settings, **settings)

    def _step_command(self, handle: int) -> pb.OptimizerStep:
        settings = {self._kind: encode_settings(self._settings, self._message)}
        return pb.OptimizerStep(optimizer=handle, **settings)


class Adam(Optimizer[Mode]):
    """Adam, or AdamW with `decoupled=True`. See `Optimizer` for the common settings."""

    _kind, _message = "adam", pb.AdamSettings

    eps = _Setting[float]()

    @reported_as("create_optimizer")
    def __init__(
        self,
        parts: Layer[Mode] | Iterable[Trainable[Mode]],
        *,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        decoupled: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        settings = AdamSettings(lr, weight_decay, decoupled, max_grad_norm, *_betas(betas), eps)
        super().__init__(parts, settings)

    @property
    def betas(self) -> tuple[float, float]:
        return self._settings.beta1, self._settings.beta2

    @betas.setter
    def betas(self, value: tuple[float, float]) -> None:
        beta1, beta2 = _betas(value)
        self._change(beta1=beta1, beta2=beta2)


class Sgd(Optimizer[Mode]):
    """Gradient descent with momentum. See `Optimizer` for the common settings."""

    _kind, _message = "sgd", pb.SgdSettings

    momentum = _Setting[float]()

    @reported_as("create_optimizer")
    def __init__(
        self,
        parts: Layer[Mode] | Iterable[Trainable[Mode]],
        *,
        lr: float = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        decoupled: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(parts, SgdSettings(lr, weight_decay, decoupled, max_grad_norm, momentum))


def _pairs(parts: Iterable[object]) -> list[tuple[Tensor, Tensor]]:
    pairs: list[tuple[Tensor, Tensor]] = []
    for index, part in enumerate(parts):
        match part:
            case Layer():
                pairs += zip(part.parameters().values(), part.gradients().values(), strict=True)
            case (Tensor() as value, Tensor() as gradient):
                pairs.append((value, gradient))
            case _:
                expected = "a layer, or a (value, gradient) pair of tensors"
                raise checks.invalid(f"parts[{index}]", f"a {type(part).__name__}", expected)
    return pairs


def _betas(betas: Any) -> tuple[float, float]:
    try:
        beta1, beta2 = betas
    except (TypeError, ValueError):
        raise checks.invalid("betas", repr(betas), "two numbers") from None
    return beta1, beta2
