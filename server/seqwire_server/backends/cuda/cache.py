"""Where compiled kernels are kept."""

import atexit
import logging
import os
import shutil
import tempfile
from pathlib import Path

log = logging.getLogger(__name__)


def ensure_kernel_cache() -> None:
    """Call it before importing CuPy, which cannot compile without a folder to write in."""
    folder = Path(os.environ.get("CUPY_CACHE_DIR") or "~/.cupy/kernel_cache")
    try:
        (folder := folder.expanduser()).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as error:
        log.warning("kernels will be compiled at every start; set $CUPY_CACHE_DIR: %s", error)
        os.environ["CUPY_CACHE_DIR"] = temporary = tempfile.mkdtemp(prefix="seqwire-kernels-")
        atexit.register(shutil.rmtree, temporary, ignore_errors=True)
