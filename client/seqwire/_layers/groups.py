"""An optimiser's parameter groups, from the dicts that make them to the dicts that change them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from seqwire._layers.layer import Layer
from seqwire._shared.checks import invalid
from seqwire._shared.settings.optimizers import OWN_FIELDS, Group, Settings, reported_in
from seqwire._tensor.tensor import Tensor

Pairs = list[tuple[Tensor, Tensor]]


class ParameterGroup(MutableMapping[str, Any]):
    """The present settings of one group. Assigning to one checks it, and changes later steps."""

    def __init__(self, get: Callable[[], Settings], put: Callable[[str, Any], None]) -> None:
        self._get, self._put = get, put

    def __getitem__(self, name: str) -> Any:
        return options_of(self._get())[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._put(name, value)

    def __delitem__(self, name: str) -> None:
        raise TypeError("a group's settings can be assigned, but not deleted")

    def __iter__(self) -> Iterator[str]:
        return iter(options_of(self._get()))

    def __len__(self) -> int:
        return len(options_of(self._get()))

    def __repr__(self) -> str:
        return repr(options_of(self._get()))


def options_of(settings: Settings) -> dict[str, Any]:
    """A group's own settings, under the names of the optimiser's arguments."""
    options = {name: getattr(settings, name) for name in OWN_FIELDS[type(settings)]}
    if "beta1" in options:
        options["betas"] = options.pop("beta1"), options.pop("beta2")
    return options


def with_option(settings: Settings, name: str, value: Any) -> Settings:
    if name != "betas":
        return settings.changed(name, value)
    beta1, beta2 = as_betas(value)
    return settings.changed("beta1", beta1).changed("beta2", beta2)


def with_own_options(settings: Settings, options: Mapping[str, Any]) -> Settings:
    """Refuses what all groups share."""
    for name in options.keys() - (own := options_of(settings)).keys():
        raise invalid(str(name), "given for a group", f"only {', '.join(own)}")
    for name in own:
        if name in options:
            settings = with_option(settings, name, options[name])
    return settings


def as_betas(betas: Any) -> tuple[float, float]:
    try:
        beta1, beta2 = betas
    except (TypeError, ValueError):
        raise invalid("betas", repr(betas), "two numbers") from None
    return beta1, beta2


def read_parts(parts: Any, defaults: Settings) -> tuple[Pairs, list[Group]]:
    """All (value, gradient) pairs, and the groups that they fall into."""
    listed = _listed(parts)
    if not (listed and isinstance(listed[0], Mapping)):
        pairs = _pairs("parts", listed)
        return pairs, [Group(len(pairs), defaults)]
    pairs, groups = [], []
    for index, part in enumerate(listed):
        name = f"parts[{index}]"
        if not isinstance(part, Mapping):
            raise invalid(name, f"a {type(part).__name__}", "a dict, as parts[0] is")
        options = dict(part)
        if not isinstance(given := options.pop("params", None), Layer | Iterable):
            got = repr(given) if "params" in part else f"missing from a dict of {[*part]}"
            raise invalid(f"{name}.params", got, "a layer, or a list of layers and pairs")
        pairs += (own := _pairs(f"{name}.params", _listed(given)))
        with reported_in(name):
            groups.append(Group(len(own), with_own_options(defaults, options)))
    return pairs, groups


def _listed(parts: Any) -> list[Any]:
    return [parts] if isinstance(parts, Layer | Mapping) else list(parts)


def _pairs(name: str, parts: list[object]) -> Pairs:
    pairs: Pairs = []
    for index, part in enumerate(parts):
        match part:
            case Layer():
                pairs += zip(part.parameters().values(), part.gradients().values(), strict=True)
            case (Tensor() as value, Tensor() as gradient):
                pairs.append((value, gradient))
            case _:
                expected = "a layer, or a (value, gradient) pair of tensors"
                raise invalid(f"{name}[{index}]", f"a {type(part).__name__}", expected)
    return pairs
