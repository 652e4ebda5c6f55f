"""What layers and optimisers have in common: a handle, settings, and named tensors of state."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from seqwire._link import Handle, Link
from seqwire._link.waiting import Steps, waits
from seqwire._rules import checks
from seqwire._rules.checks import operation
from seqwire._tensor import Tensor, TensorLike, read_all, resident


class Resource:
    """An object on the server. It is freed by `close`, or when it is collected."""

    _settings: Any  # A dataclass from `_rules`.

    def __init__(self, link: Link) -> None:
        self._link = link
        self._handle: Handle | None = link.new_handle()

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self._settings).items())
        return f"{type(self).__name__}({settings}{', closed' * (self._handle is None)})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free it on the server. Any later use is an error."""
        self._handle = None

    def _check_open(self) -> Handle:
        if self._handle is None:
            raise checks.invalid(type(self).__name__, "closed", "an open one", "NOT_FOUND")
        return self._handle

    @property
    def _id(self) -> int:
        return self._check_open().id


class Part(Resource):
    """A resource with state that `seqwire.save` can write."""

    _kind: ClassVar[str]  # Its name in the protocol and in saved files.
    _state: dict[str, Tensor]

    def close(self) -> None:
        super().close()
        self._state = {}

    @operation("state_dict")
    @waits
    def state_dict(self) -> Steps[dict[str, NDArray[Any]]]:
        """Read the state, as arrays by name."""
        self._check_open()
        names = list(self._state)
        return dict(zip(names, (yield from read_all(self._state.values())), strict=True))

    @operation("load_state_dict")
    def load_state_dict(self, state: Mapping[str, TensorLike]) -> None:
        """Overwrite the state. Nothing changes unless every name and shape fits."""
        self._commit(self._stage(state))

    def _stage(self, state: Mapping[str, TensorLike], prefix: str = "") -> dict[str, Tensor]:
        """Check a new state and put it on the server, beside the present one."""
        self._check_open()
        if missing := [prefix + name for name in self._state if name not in state]:
            raise checks.invalid("state", f"without {', '.join(missing)}", "every entry")
        if extra := [f"{prefix}{name}" for name in state if name not in self._state]:
            raise checks.invalid("state", f"with {', '.join(extra)}", "no such entry")
        staged = {}
        for name, target in self._state.items():
            given = state[name]
            source = resident(self._link, prefix + name, given, target.dtype)
            checks.matches(prefix + name, source, target.shape, target.dtype)
            # A tensor may be part of the present state, which is overwritten entry by entry.
            staged[name] = source.contiguous() if source is given else source
        return staged

    def _commit(self, staged: Mapping[str, Tensor]) -> None:
        for name, source in staged.items():
            self._state[name].copy_from(source)
