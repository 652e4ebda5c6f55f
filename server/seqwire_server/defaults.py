"""The server's default settings, which the command line shows without loading the server."""

from seqwire._shared.address import DEFAULT_PORT

LISTEN = f"127.0.0.1:{DEFAULT_PORT}"
DEVICE = 0
MAX_SESSIONS = 1024
MAX_STREAMS = 2048
LEASE_SECONDS = 60.0
GRACE_SECONDS = 5.0
