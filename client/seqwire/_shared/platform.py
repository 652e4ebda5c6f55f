"""Which systems can run a server. A client runs on any."""

import importlib.util

from seqwire.errors import UnavailableError


def check_can_serve() -> None:
    """The server uses Unix's resource limits, signals and sockets."""
    if importlib.util.find_spec("resource") is None:
        raise UnavailableError(
            "the server needs Linux, and does not run on Windows. Start `seqwire serve` on a Linux "
            "machine or in WSL, and reach it with seqwire.connect(ADDRESS)"
        )
