"""The child process behind `seqwire.local`. Its one argument is the backend.

It prints one line, its address or why it cannot start, and serves until its standard input closes.
That happens however the parent ends.
"""

import logging
import sys
import tempfile

from seqwire.errors import SeqwireError


def _report(text: str) -> None:
    print(*text.splitlines(), flush=True)


def _serve(backend: str) -> None:
    from seqwire_server.transport import Options, serve

    with tempfile.TemporaryDirectory(prefix="seqwire-") as folder:  # Closed to other users.
        options = Options(listen=f"unix:{folder}/socket", backend=backend, lease=0, grace=0)
        serve(options, _report, sys.stdin.fileno())


if __name__ == "__main__":
    logging.basicConfig(format="seqwire: %(message)s")
    try:
        _serve(sys.argv[1])
    except ModuleNotFoundError as error:
        _report(f"{error}: seqwire was installed without its `server` extra")
    except SeqwireError as error:
        _report(str(error))
