"""The device guard that PyTorch asks for, and autograd's engine.

PyTorch asks the guard for its type from destructors too. After a hook has raised, it does so with
the exception still pending, and a call that returns in that state would abort the process. So the
guard takes the exception away, and the call that started the backward pass raises it.
"""

import ctypes
from typing import Any

import torch

from seqwire.torch._device.state import DEVICE_TYPE

_TYPE = torch._C._autograd.DeviceType.PrivateUse1
# It has no effect, but ctypes raises any pending exception after a function of Python's own API.
_raise_pending = ctypes.PYFUNCTYPE(ctypes.c_int)(("Py_IsInitialized", ctypes.pythonapi))
_taken: list[BaseException] = []


class Guard(torch._C._acc.DeviceGuard):
    __slots__ = ()  # A look into an instance's dictionary would fail on the pending exception.

    def type_(self) -> Any:
        try:
            _raise_pending()
        except BaseException as error:
            _taken.append(error)
        return _TYPE


class _Engine(torch._C._ImperativeEngine):
    has_thread = True  # For this device.

    def run_backward(self, *given: Any, **options: Any) -> Any:
        threads = self.has_thread and torch._C._is_multithreading_enabled()
        try:
            with torch.autograd.set_multithreading_enabled(threads):
                return super().run_backward(*given, **options)
        except SystemError:  # It has failed, and has no exception to show for it.
            if not _taken:
                raise
        try:
            raise _taken[0]
        finally:
            _taken.clear()


def start_autograd() -> None:
    """PyTorch starts its devices' threads once, in a process's first backward pass. If that has
    been, this device has none, and backward passes must stay on the thread that calls them."""
    torch.autograd.Variable._execution_engine = _Engine()
    try:
        with torch.inference_mode(False), torch.enable_grad():
            leaf = torch.empty(0, device=DEVICE_TYPE, requires_grad=True)
            torch.autograd.grad(leaf.view(0), leaf, leaf.detach())
    except RuntimeError as error:
        if "device_ready_queues_" not in str(error):
            raise
        _Engine.has_thread = False
