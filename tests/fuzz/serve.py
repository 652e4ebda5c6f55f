"""`seqwire`, which first tells its process id, since a prefix may stand between it and us."""

import _thread
import os
import signal
import threading

from seqwire_cli.main import main
from seqwire_server.transport import server


def drain_when_input_ends():
    """As on SIGTERM, which a tool in between might take for itself."""
    os.read(0, 1)
    _thread.interrupt_main(signal.SIGTERM)


if __name__ == "__main__":
    print("pid", os.getpid(), flush=True)
    threading.Thread(target=drain_when_input_ends, daemon=True).start()
    if os.environ.get("FUZZ_UNPOOLED") == "1":  # A sanitizer cannot see a stray access in a pool.
        from cupy import cuda

        # In whole words of 16 bytes, which is how the recurrent kernels read.
        cuda.set_allocator(lambda size: cuda.MemoryPointer(cuda.Memory(-(-size // 16) * 16), 0))
    server.EXIT_SECONDS = 3600  # A sanitizer slows the exit, and gives its verdict there.
    main()
