"""Telling an install without the `server` extra from any other failed import."""

import contextlib
from collections.abc import Iterator

from seqwire.errors import UnavailableError

MODULES = ("greenlet", "grpc_health", "grpc_reflection", "ml_dtypes", "prometheus_client")


@contextlib.contextmanager
def needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in MODULES:
            raise
        raise UnavailableError(
            f"{error}. This needs the `server` extra; in a clone of seqwire, "
            "run: pip install '.[server]'"
        ) from error
