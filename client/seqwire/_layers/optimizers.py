"""Optimisers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, MutableMapping
from functools import partial
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from seqwire._layers.groups import (
    ParameterGroup,
    as_betas,
    options_of,
    read_parts,
    with_option,
    with_own_options,
)
from seqwire._layers.layer import Layer
from seqwire._layers.part import SKIPPED, Part
from seqwire._mode import Mode
from seqwire._shared import checks
from seqwire._shared.checks import reported_as
from seqwire._shared.operations import TABLE
from seqwire._shared.programs import check_recordable
from seqwire._shared.settings.optimizers import (
    MAX_PAIRS,
    MOMENTS,
    AdamSettings,
    Group,
    Settings,
    SgdSettings,
    check_pairs,
    encode_groups,
)
from seqwire._shared.wire import ALGORITHMS, encode_settings
from seqwire._tensor.calls import send_prepared
from seqwire._tensor.host import HostArray
from seqwire._tensor.references import Held, new_tensor
from seqwire._tensor.tensor import Tensor
from seqwire._tensor.uploads import operands, resident
from seqwire.v1 import optimizer_pb2 as pb
from seqwire.v1.compute_pb2 import Command

Trainable: TypeAlias = Layer[Mode] | tuple[Tensor[Mode], Tensor[Mode]]
Parts: TypeAlias = Layer[Mode] | Iterable[Trainable[Mode]] | Iterable[Mapping[str, Any]]

_T = TypeVar("_T")


class _Setting(Generic[_T]):
    """An attribute that is kept in the settings of all groups, and checked when assigned."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: Optimizer | None, owner: type) -> _T:
        value: Any = self if optimizer is None else optimizer._common(self._name)
        return value  # type: ignore[no-any-return]

    def __set__(self, optimizer: Optimizer, value: _T) -> None:
        optimizer._change(self._name, value)


class Optimizer(Part[Mode]):
    """Updates layers, or (value, gradient) pairs of tensors, as PyTorch's optimisers do.

    `parts` may instead be a list of groups: dicts with such parts under "params", and any
    settings of their own but `max_grad_norm`.

    Attributes, which may be assigned between steps, for all groups at once:
        lr: the learning rate.
        weight_decay: this times the value is added to the clipped gradient.
        decoupled: instead, multiply the value by 1 - lr * weight_decay, as AdamW does.
        max_grad_norm: scale the gradients down to this norm, taken over all of them.
    """

    _message: ClassVar[Any]  # The class of its settings on the wire.
    _settings: list[Group]  # Replaced whole, and never changed in place.

    lr = _Setting[float]()
    weight_decay = _Setting[float]()
    decoupled = _Setting[bool]()
    max_grad_norm = _Setting[float | None]()

    def __init__(self, parts: Parts[Mode], settings: Settings) -> None:
        pairs, groups = read_parts(parts, settings)
        check_pairs(pairs)
        checks.integer("the number of groups", len(groups), 1, MAX_PAIRS)
        link = pairs[0][0]._link
        if len(groups) > 1:
            link.require_revision(3, "an optimiser with several groups")
        super().__init__(link)
        self._settings = groups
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

    @property
    def param_groups(self) -> tuple[MutableMapping[str, Any], ...]:
        """Each group's settings, which may be assigned between steps: `group["lr"] *= 0.5`."""
        return tuple(
            ParameterGroup(partial(self._group, index), partial(self._change, only=index))
            for index in range(len(self._settings))
        )

    @reported_as("optimizer_step")
    def step(self) -> Tensor[Mode]:
        """Clip the gradients, update the values and zero the gradients.

        A value whose gradient nothing has written since the last step stays as it is.
        Returns the norm of the gradients before clipping, as a float64 scalar. If that is not
        finite, the gradients are zeroed and nothing else changes.
        """
        held = Held(self._check_open(), self._kind)
        settings, table = self._step_settings()
        arguments = {"optimizer": held, **vars(settings), "groups": table}
        norm: Tensor[Mode] = send_prepared(self._link, TABLE[f"{self._kind}_step"], arguments)[0]
        if recorder := self._link.recorder:
            recorder.optimizers[self._id] = partial(self._step_command, self._id)
        return norm

    def _given(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        if SKIPPED in state:
            self._link.require_revision(2, "a state in which some values have missed steps")
        counts = self._state.get(SKIPPED)
        return state if counts is None else {SKIPPED: [0] * counts.size, **state}

    def _group(self, index: int) -> Settings:
        return self._settings[index].settings

    def _common(self, name: str) -> Any:
        first, *others = (
            options_of(each)[name] if name == "betas" else getattr(each, name)
            for _, each in self._settings
        )
        if others.count(first) < len(others):
            got, expected = "not the same in all groups", "one value. Read it from param_groups"
            raise checks.invalid(name, got, expected, "FAILED_PRECONDITION")
        return first

    def _change(self, name: str, value: Any, only: int | None = None) -> None:
        if self._link.recorder:  # Every step of a run takes the settings of that moment.
            check_recordable(f"a change of {name}")
        groups = self._settings.copy()
        if only is None:
            for index, (size, settings) in enumerate(groups):
                groups[index] = Group(size, with_option(settings, name, value))
        else:
            size, settings = groups[only]
            groups[only] = Group(size, with_own_options(settings, {name: value}))
        self._settings = groups

    def _step_settings(self) -> tuple[Settings, HostArray | None]:
        """With the table of groups, if there are several."""
        groups = self._settings
        table = HostArray("groups", encode_groups(groups), "float64") if groups[1:] else None
        return groups[0].settings, table

    def _step_command(self, handle: int) -> pb.OptimizerStep:
        settings, table = self._step_settings()
        encoded = {self._kind: encode_settings(settings, self._message)}
        return pb.OptimizerStep(optimizer=handle, **encoded, **operands(groups=table))

    def _arguments(self) -> dict[str, Any]:
        if len(self._settings) == 1:
            return dict(vars(self._group(0)))
        return {"groups": [{"size": size, **vars(settings)} for size, settings in self._settings]}

    def _saved_settings(self, name: str, arguments: Mapping[str, Any]) -> list[Group]:
        """Its groups with the settings in a checkpoint, where it has that name."""
        kind, sizes = type(self._group(0)), [size for size, _ in self._settings]
        whole = {"size": sum(sizes), **arguments}
        saved = [dict(each) for each in arguments.get("groups", [whole])]
        if (found := [each.pop("size") for each in saved]) != sizes:
            raise checks.invalid(f"{name}.groups", f"of sizes {sizes}", f"{found}, as in the file")
        return [Group(size, kind(**each)) for size, each in zip(sizes, saved, strict=True)]


class Adam(Optimizer[Mode]):
    """Adam, or AdamW with `decoupled=True`. See `Optimizer` for the common settings."""

    _kind, _message = "adam", pb.AdamSettings

    betas = _Setting[tuple[float, float]]()
    eps = _Setting[float]()

    @reported_as("create_optimizer")
    def __init__(
        self,
        parts: Parts[Mode],
        *,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        decoupled: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        settings = AdamSettings(lr, weight_decay, decoupled, max_grad_norm, *as_betas(betas), eps)
        super().__init__(parts, settings)


class Sgd(Optimizer[Mode]):
    """Gradient descent with momentum. See `Optimizer` for the common settings."""

    _kind, _message = "sgd", pb.SgdSettings

    momentum = _Setting[float]()

    @reported_as("create_optimizer")
    def __init__(
        self,
        parts: Parts[Mode],
        *,
        lr: float = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        decoupled: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(parts, SgdSettings(lr, weight_decay, decoupled, max_grad_norm, momentum))
