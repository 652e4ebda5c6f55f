"""Letting an optimiser start again, when the step that was to make its state has been skipped.

A lack of memory in a forward pass is raised by a later read, so the optimiser has stepped by then.
"""

import weakref
from typing import Any, NamedTuple

from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from seqwire.torch._device.memory import is_here
from seqwire.torch._device.state import STATE


class _Start(NamedTuple):
    """A step that made the state of some parameters, and the id of its last command."""

    serial: int
    last_id: int
    states: list[tuple[Any, int]]  # Each parameter, and the id of its dictionary.


class _History:
    def __init__(self) -> None:
        self.starts: list[_Start] = []
        self.known = 0  # Parameters with a state, before the present step.
        self.failures = 0


_histories: weakref.WeakKeyDictionary[Optimizer, _History] = weakref.WeakKeyDictionary()


def register() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)


def _before_step(optimizer: Optimizer, *_: Any) -> None:
    history, skipped = _histories.setdefault(optimizer, _History()), STATE.link.skipped
    for start in history.starts if history.failures != len(skipped) else ():
        if start.serial == STATE.serial and any(start.last_id in each for each in skipped):
            for parameter, state_id in start.states:
                if id(optimizer.state.get(parameter)) == state_id:  # Or another has been loaded.
                    del optimizer.state[parameter]
            start.states.clear()
    history.known, history.failures = len(optimizer.state), len(skipped)


def _after_step(optimizer: Optimizer, *_: Any) -> None:
    history = _histories.get(optimizer)
    if history and len(optimizer.state) > history.known:
        new = list(optimizer.state.items())[history.known :]
        states = [(parameter, id(state)) for parameter, state in new if is_here(parameter)]
        history.starts.append(_Start(STATE.serial, STATE.link.last_id, states))
