"""Using gRPC in a process that forks, as one with a DataLoader does.

gRPC's fork handlers are for processes with no call under way, and a session is one long call. With
one open they print a line for each fork, and now and then abort the child or hang the parent. So
gRPC is started without them. A child then inherits a library whose threads are gone and whose
locks may be held. Before it opens a channel it loads a second copy, and never calls the first. So
that other users of gRPC get that copy too, the child's `grpc` lacks its functions until one is
asked for.

Import this module before `grpc`.
"""

import contextlib
import importlib
import importlib.util
import os
import sys
import threading
import types
from collections.abc import Iterator
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder

_SWITCH = "GRPC_ENABLE_FORK_SUPPORT"
_EXTENSION = "grpc._cython.cygrpc"


def _find_extension() -> str | None:
    """The file that holds all of gRPC, as in its Linux wheels. Other builds link to a shared
    library, of which a process has only one copy. They keep their fork handlers."""
    package = importlib.util.find_spec("grpc") if sys.platform == "linux" else None
    folders = (package and package.submodule_search_locations) or ()
    spec = PathFinder.find_spec(_EXTENSION, [f"{folder}/_cython" for folder in folders])
    if spec is None or spec.origin is None:
        return None
    with open(spec.origin, "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
        return None if b"libgrpc.so" in file.read(1 << 20) else spec.origin


_extension = _find_extension()
_owner = os.getpid()  # The process that loaded the present copy.
_lock = threading.Lock()
_inherited: list[object] = []  # Collecting these would call into the parent's copy.
_packages: list[types.ModuleType] = []  # Each `grpc` that someone may have imported.


@contextlib.contextmanager
def usable_grpc() -> Iterator[None]:
    """Import gRPC, and make channels and their credentials, within this block.

    Some versions read their switch on import, and some at the first channel. It is set for no
    longer, so that other programs do not inherit it.
    """
    with _lock, contextlib.ExitStack() as stack:
        if _extension and _SWITCH not in os.environ:
            os.environ[_SWITCH] = "0"
            stack.callback(os.environ.pop, _SWITCH)
        if _extension and _owner != os.getpid():
            _reload(_extension)
        yield


class _Copy:
    """Finds gRPC's extension in a copy of its file."""

    def __init__(self, original: str) -> None:
        import shutil

        self._path = original
        if sys.platform == "linux":  # For type checkers: `_find_extension` has seen to it.
            # It stays open: the loader would take a later file with that number for this one.
            self._path = f"/proc/self/fd/{os.memfd_create('cygrpc')}"
            shutil.copyfile(original, self._path)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != _EXTENSION:
            return None
        return importlib.util.spec_from_loader(name, ExtensionFileLoader(name, self._path))


def _reload(extension: str) -> None:
    global _owner
    finder, names = _Copy(extension), [name for name in sys.modules if name.split(".")[0] == "grpc"]
    _inherited.extend(map(sys.modules.pop, names))
    sys.meta_path.insert(0, finder)
    try:
        fresh = importlib.import_module("grpc")
    finally:
        sys.meta_path.remove(finder)
    for package in _packages:
        vars(package).update(vars(fresh))
    _packages.append(fresh)
    _owner = os.getpid()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    if not _extension or os.environ.get(_SWITCH, "0") != "0":
        return
    for package in _packages:
        for name in _ENTRY_POINTS:
            _inherited.append(vars(package).pop(name, None))
        vars(package)["__getattr__"] = _find_entry_point


def _find_entry_point(name: str) -> object:
    if name not in _ENTRY_POINTS:
        raise AttributeError(f"module 'grpc' has no attribute {name!r}")
    with usable_grpc():
        return vars(_packages[-1]).get(name) or importlib.import_module(f"grpc.{name}")


with usable_grpc():
    import grpc

_packages.append(grpc)
# A function that was imported by name before the fork asks for `_channel` when it is called.
_ENTRY_POINTS = {"aio", "_channel"} | {
    name
    for name, value in vars(grpc).items()
    if isinstance(value, types.FunctionType) and not name.startswith("_")
}
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
