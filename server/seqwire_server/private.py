"""The child process behind `seqwire.local`. Its arguments are the backend, the type of its models,
and then each model's name and path.

It prints one line, its address or why it cannot start, and serves until its standard input closes.
That happens however the parent ends.
"""

import logging
import os
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

from seqwire._shared.address import UNIX
from seqwire.errors import SeqwireError, UnavailableError
from seqwire_server.extra import needing_the_extra

MAX_SOCKET_PATH_BYTES = 107 if sys.platform == "linux" else 103


def _report(text: str) -> None:
    line = " ".join(text.splitlines()) + "\n"
    sys.stdout.buffer.write(line.encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def _socket_folder() -> tempfile.TemporaryDirectory[str]:
    """Closed to other users. It is in /tmp if gRPC could not reach a socket in $TMPDIR."""
    parent = Path(tempfile.gettempdir())
    path = os.fsencode(parent / "seqwire-12345678" / "socket")
    if len(path) > MAX_SOCKET_PATH_BYTES or b"," in path:  # A comma separates two addresses.
        parent = Path("/tmp")
    try:
        return tempfile.TemporaryDirectory(prefix="seqwire-", dir=parent)
    except OSError as error:
        raise UnavailableError(
            f"cannot make a socket in {parent} ({error.strerror}). Set TMPDIR to a short path "
            "without commas"
        ) from error


def _serve(backend: str, dtype: str = "float32", *pairs: str) -> None:
    from seqwire_server.transport import Options, serve

    with (temporary := _socket_folder()) as folder:
        # One slash: gRPC takes two for a host's name, and counts three against the path's length.
        address = f"{UNIX}/{quote(os.fsencode(folder.lstrip('/')))}/socket"
        models = dict(zip(pairs[::2], map(Path, pairs[1::2]), strict=True))
        options = Options(
            listen=address, backend=backend, models=models, dtype=dtype, lease=0, grace=0
        )
        serve(options, _report, sys.stdin.fileno(), temporary.cleanup)


if __name__ == "__main__":
    logging.basicConfig(format="seqwire: %(message)s")
    try:
        with needing_the_extra():
            _serve(*sys.argv[1:])
    except SeqwireError as error:
        _report(str(error))
