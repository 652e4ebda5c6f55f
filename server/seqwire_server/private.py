"""The child process behind `seqwire.local`. Its one argument is the backend.

It prints one line of JSON, with an "address" or an "error", and serves until its standard input
closes. That happens however the parent ends.
"""

import json
import logging
import sys
import tempfile

from seqwire.errors import SeqwireError


def _report(**fields: str) -> None:
    print(json.dumps(fields), flush=True)


def _serve(backend: str) -> None:
    from seqwire_server.transport import serve

    with tempfile.TemporaryDirectory(prefix="seqwire-") as folder:  # Closed to other users.
        address = f"unix:{folder}/socket"
        serve(address, backend, 0, lambda at: _report(address=at), sys.stdin.fileno())


if __name__ == "__main__":
    logging.basicConfig(format="seqwire: %(message)s")
    try:
        _serve(sys.argv[1])
    except ModuleNotFoundError as error:
        _report(error=f"{error}: seqwire was installed without its `server` extra")
    except SeqwireError as error:
        _report(error=str(error))
