"""The `seqwire` command. It needs only the client's packages, and loads the server to serve."""

import os
import signal

# Linux drops a signal that a container's first process has no handler for. This comes before the
# imports, which take a while. A server replaces it once it is ready.
if os.getpid() == 1:
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
