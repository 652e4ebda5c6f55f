"""Replacing files whole or not at all."""

import contextlib
import errno
import io
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """Give an OSError the file name that the user knows."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from error


@contextlib.contextmanager
def replacing(*names: str) -> Iterator[list[IO[bytes]]]:
    """Open drafts, which take those names once all of them are safely on the disk.

    A failure to write or replace one is an OSError with its name. Other errors pass unchanged.
    """
    with contextlib.ExitStack() as stack:
        drafts = []
        for name in names:
            with naming(name):
                drafts.append(draft := _Draft(name))
            stack.callback(draft.discard)
        files: list[IO[bytes]] = [io.BufferedWriter(draft) for draft in drafts]
        yield files
        for draft, file in zip(drafts, files, strict=True):
            file.flush()
            with naming(draft.given):
                os.fsync(file.fileno())
                file.close()
                if draft.target.exists():
                    shutil.copymode(draft.target, draft.path)
        for draft in drafts[1:]:
            # Windows renames no open file, even to its own name. Learn that before any is replaced.
            with naming(draft.given), contextlib.suppress(FileNotFoundError):
                draft.target.replace(draft.target)
        for draft in drafts:
            with naming(draft.given):
                draft.path.replace(draft.target)


class _Draft(io.FileIO):
    """A new file beside the one that it is to replace."""

    def __init__(self, name: str) -> None:
        self.given = name
        self.target = Path(os.path.realpath(name))  # Write through a symbolic link, not over it.
        with contextlib.suppress(FileNotFoundError):
            mode = self.target.stat().st_mode
            if stat.S_ISDIR(mode):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            if not stat.S_ISREG(mode):
                raise OSError(errno.EINVAL, "Not a regular file")
        self.path = self.target.with_name(f".seqwire-{secrets.token_hex(8)}.tmp")
        super().__init__(str(self.path), "xb")

    def write(self, data: Any) -> int:
        with naming(self.given):
            return super().write(data)

    def discard(self) -> None:
        """Delete the draft, if it is still there, without hiding the error that led here."""
        with contextlib.suppress(OSError):
            self.close()  # Windows deletes neither an open file nor a read-only one.
        with contextlib.suppress(OSError):
            self.path.chmod(stat.S_IWRITE)
        with contextlib.suppress(OSError):
            self.path.unlink()
