"""The device guard that PyTorch asks for, and errors in the hooks of a backward pass.

PyTorch asks the guard for its type from destructors too. After a hook has raised, it does so with
the exception still pending, and a call that returns in that state would abort the process. So the
guard takes the exception away, and the call that started the backward pass raises it.
"""

import ctypes
from typing import Any

import torch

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
    def run_backward(self, *given: Any, **options: Any) -> Any:
        try:
            return super().run_backward(*given, **options)
        except SystemError:  # It has failed, and has no exception to show for it.
            if not _taken:
                raise
        try:
            raise _taken[0]
        finally:
            _taken.clear()


def register() -> None:
    torch.autograd.Variable._execution_engine = _Engine()
