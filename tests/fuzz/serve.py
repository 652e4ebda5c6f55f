"""`seqwire`, which first tells its process id, since a prefix may stand between it and us."""

import os

from seqwire_server.__main__ import main

if __name__ == "__main__":
    print("pid", os.getpid(), flush=True)
    if os.environ.get("FUZZ_UNPOOLED") == "1":  # A sanitizer cannot see a stray access in a pool.
        from cupy import cuda

        # In whole words, which is how the kernels read 16-bit types.
        cuda.set_allocator(lambda size: cuda.MemoryPointer(cuda.Memory(-(-size // 4) * 4), 0))
    main()
