"""Raising Ctrl-C only where the process survives it.

When PyTorch's C++ asks the device's guard, it also runs Python's signal handlers, and an exception
there aborts the process. One in a finaliser is lost. So the handler leaves the raising to the next
instruction of Python code. If none comes, the thread is waiting, and gets the signal again.
"""

import _thread
import signal
import sys
import threading
import time
import traceback
from types import FrameType

_PATIENCE_SECONDS = 0.2
_UNSAFE = frozenset(["__del__", "__exit__", "type_", "_put_off", "_raise_if_safe"])

_pending: list[object] = []  # A Ctrl-C that is yet to be raised.


def register() -> None:
    """A handler of the program's own stays."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _put_off)


def _put_off(number: int, frame: FrameType | None) -> None:
    if _pending:
        _raise_if_safe(frame, "signal", None)
    _pending.append(own := object())
    _thread.start_new_thread(_send_again, (own, number, threading.get_ident()))
    for each, _ in traceback.walk_stack(frame) if frame else ():
        each.f_trace, each.f_trace_opcodes = _raise_if_safe, True
    sys.settrace(_raise_if_safe)


def _raise_if_safe(frame: FrameType | None, event: str, _: object) -> None:
    names = [each.f_code.co_name for each, _ in traceback.walk_stack(frame)] if frame else []
    if _pending and event in ("opcode", "call", "signal") and _UNSAFE.isdisjoint(names):
        sys.settrace(None)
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
