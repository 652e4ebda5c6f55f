"""Raising Ctrl-C only where the process survives it.

When PyTorch's C++ asks the device's guard, it also runs Python's signal handlers, and an exception
there aborts the process. One in a finaliser is lost. So the handler leaves the raising to the next
call of a Python function. If none comes, the thread is waiting, and gets the signal again.
"""

import _thread
import signal
import sys
import threading
import time
from types import FrameType

_PATIENCE_SECONDS = 0.2
_UNSAFE = "__del__", "__exit__", "type_", "_put_off"

_pending: list[object] = []  # A Ctrl-C that is yet to be raised.


def register() -> None:
    """A handler of the program's own stays."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _put_off)


def _put_off(number: int, _: FrameType | None) -> None:
    if _pending:
        _interrupt()
    _pending.append(own := object())
    _thread.start_new_thread(_send_again, (own, number, threading.get_ident()))
    sys.setprofile(_at_a_call)


def _at_a_call(frame: FrameType | None, event: str, _: object) -> None:
    while frame is not None and frame.f_code.co_name not in _UNSAFE:
        frame = frame.f_back
    if event == "call" and frame is None:
        _interrupt()


def _interrupt() -> None:
    sys.setprofile(None)
    _pending.clear()
    raise KeyboardInterrupt


def _send_again(own: object, number: int, thread: int) -> None:
    time.sleep(_PATIENCE_SECONDS)
    if own not in _pending:
        return
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(thread, number)
    else:  # On Windows this ends the main thread's wait, from whichever thread it comes.
        signal.raise_signal(number)
