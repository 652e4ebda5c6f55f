"""What layers and optimisers have in common: a handle, settings, and named tensors of state."""

from __future__ import annotations

import functools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from seqwire._link import Handle, Link
from seqwire._link.waiting import Steps, waits
from seqwire._mode import HasMode, Mode
from seqwire._shared import checks
from seqwire._shared.checks import reported_as
from seqwire._shared.operations import TABLE
from seqwire._tensor.calls import send
from seqwire._tensor.host import HostArray
from seqwire._tensor.references import Held
from seqwire._tensor.tensor import Tensor, TensorLike, overwrite, read_all
from seqwire._tensor.uploads import resident

log = logging.getLogger("seqwire")

# An optimiser's count of the steps that passed over each value. A state has it only if any did.
SKIPPED = "skipped"

Staged = list[tuple[Tensor, Tensor | HostArray]]  # Targets, and their checked sources.


class Resource(HasMode[Mode]):
    """An object on the server. It is freed by `close`, or when it is collected."""

    _settings: Any  # A dataclass from `_shared.settings`.

    def __init__(self, link: Link) -> None:
        self._link = link
        self._handle: Handle | None = link.new_handle()

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._arguments().items())
        return f"{type(self).__name__}({settings}{', closed' * (self._handle is None)})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free it on the server. Any later use is an error."""
        self._handle = None

    def _arguments(self) -> dict[str, Any]:
        """Its settings, as `repr` and a checkpoint have them."""
        return dict(vars(self._settings))

    def _check_open(self) -> Handle:
        if self._handle is None:
            raise checks.invalid(type(self).__name__, "closed", "an open one", "NOT_FOUND")
        return self._handle

    def _held(self) -> Held:
        return Held(self._handle or self._check_open(), self._settings)

    def _call(self, operation: str, *given: object, **options: object) -> list[Any]:
        return send(self._link, TABLE[operation], (self._held(), *given), options)

    @property
    def _id(self) -> int:
        return self._check_open().id


class Part(Resource[Mode]):
    """A resource with state that `seqwire.save` can write."""

    _kind: ClassVar[str]  # Its name in the protocol and in saved files.
    _state: dict[str, Tensor[Mode]]

    def close(self) -> None:
        super().close()
        self._state = {}

    @waits("state_dict")
    def state_dict(self) -> Steps[dict[str, NDArray[Any]]]:
        """Read the state, as arrays by name."""
        self._check_open()
        names = list(self._state)
        arrays = yield from read_all(self._state.values())
        state = dict(zip(names, arrays, strict=True))
        return {name: array for name, array in state.items() if name != SKIPPED or array.any()}

    @reported_as("load_state_dict")
    def load_state_dict(self, state: Mapping[str, TensorLike]) -> None:
        """Overwrite the state. Nothing changes unless every name and shape fits."""
        commit(self._stage(state))

    def _given(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """With the entries that a state may leave out."""
        return state

    def _stage(self, state: Mapping[str, TensorLike], prefix: str = "") -> Staged:
        """Check a new state, and change nothing yet."""
        self._check_open()
        state, staged = self._given(state), Staged()
        if missing := [prefix + name for name in self._state if name not in state]:
            raise checks.invalid("state", f"without {', '.join(missing)}", "every entry")
        if extra := [f"{prefix}{name}" for name in state if name not in self._state]:
            raise checks.invalid("state", f"with {', '.join(extra)}", "no such entry")
        own = {tensor._id for tensor in self._state.values()}
        for name, target in self._state.items():
            source: Tensor | HostArray
            if isinstance(given := state[name], Tensor) or self._link.recorder:
                source = resident(self._link, prefix + name, given, target.dtype)
                # It may be part of the present state, which is overwritten entry by entry.
                source = source.contiguous() if source._id in own else source
            else:
                source = HostArray(prefix + name, given, target.dtype)
            checks.matches(prefix + name, source, target.shape, target.dtype)
            staged.append((target, source))
        return staged


def commit(staged: Staged, then: Iterable[Callable[[], None]] = ()) -> None:
    """Write the new state, and take the further steps. A first Ctrl-C waits for the rest, so that
    it leaves no mixture of two states. Each step must therefore be safe to repeat."""
    # The largest goes first. So if the server has no room for a piece, it refuses the first.
    ordered = sorted(staged, key=lambda pair: -checks.nbytes(pair[0].shape, pair[0].dtype))
    steps = deque[Callable[[], None]](functools.partial(_write, *pair) for pair in ordered)
    steps += then
    try:
        _take(steps)
    except KeyboardInterrupt:
        log.warning("finishing a load. Ctrl-C again stops it, with the state partly overwritten")
        _take(steps)
        raise


def _take(steps: deque[Callable[[], None]]) -> None:
    while steps:
        steps[0]()
        steps.popleft()


def _write(target: Tensor, source: Tensor | HostArray) -> None:
    if isinstance(source, Tensor):
        target.copy_from(source)
    else:
        overwrite(target, source)
