"""Replacing files whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def replacing(*names: str) -> Iterator[list[IO[bytes]]]:
    """Open drafts, which take those names once all of them are safely on the disk."""
    paths = [Path(name).resolve() for name in names]  # Write through a symbolic link, not over it.
    drafts = [path.with_name(f".seqwire-{secrets.token_hex(8)}.tmp") for path in paths]
    with contextlib.ExitStack() as stack:
        files: list[IO[bytes]] = []
        for name, draft in zip(names, drafts, strict=True):
            try:
                files.append(stack.enter_context(draft.open("xb")))
            except OSError as error:
                raise OSError(error.errno, error.strerror, name) from error
            stack.callback(draft.unlink, missing_ok=True)
        yield files
        for path, draft, file in zip(paths, drafts, files, strict=True):
            file.flush()
            os.fsync(file.fileno())
            file.close()
            if path.exists():
                shutil.copymode(path, draft)
        for path, draft in zip(paths, drafts, strict=True):
            draft.replace(path)
