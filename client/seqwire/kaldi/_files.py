"""From a name to an open file. Only here can a name run a command."""

import codecs
import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from seqwire._rules.checks import invalid


def source(argument: str, path: object, allow_commands: bool) -> str:
    """Check a name to read from."""
    name = _name(argument, path)
    if _is_command(name) and not allow_commands:
        raise invalid(argument, f"the command {name!r}", "a file, or allow_commands=True")
    return name


def target(argument: str, path: object) -> str:
    """Check a name to write to."""
    name = _name(argument, path)
    if _is_command(name):
        raise invalid(argument, f"the command {name!r}", "a file")
    if Path(name).exists() and not Path(name).is_file():
        raise invalid(argument, repr(name), "a regular file, or a new one")
    return name


def _name(argument: str, path: object) -> str:
    name = os.fsdecode(path) if isinstance(path, str | os.PathLike) else ""
    if not name or "\0" in name:
        raise invalid(argument, repr(path), "a path")
    if re.match(r"(\w+,)*(ark|scp)(,\w+)*:", name):
        raise invalid(argument, f"the specifier {name!r}", "a plain path, without ark: or scp:")
    return name


def _is_command(name: str) -> bool:
    return name.lstrip().startswith("|") or name.rstrip().endswith("|")


@contextlib.contextmanager
def reading(name: str) -> Iterator[IO[bytes]]:
    """Open a checked source as a file with a size and an absolute name: a pipe is copied to one."""
    with contextlib.ExitStack() as stack:
        file: IO[bytes]
        if _is_command(name):
            file = stack.enter_context(tempfile.NamedTemporaryFile())
            command = name.rstrip().removesuffix("|")
            if status := subprocess.call(command, shell=True, stdout=file):
                raise invalid(name, f"a command that ended with status {status}", "status 0")
        else:
            file = stack.enter_context(Path(name).absolute().open("rb"))
            if not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.NamedTemporaryFile())
                shutil.copyfileobj(pipe, file)
        file.seek(0)
        if file.read(3) != codecs.BOM_UTF8:
            file.seek(0)
        yield file
