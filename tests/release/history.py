"""A release's source, from git history."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from helpers.processes import ROOT
from release import RELEASES


def source_of(version, scratch):
    """A folder with the client/ and server/ of that release, or commit.

    A copy of the repository without its history can name such folders, one for each version, in
    $SEQWIRE_RELEASES.
    """
    if exported := os.environ.get("SEQWIRE_RELEASES"):
        return Path(exported, version).resolve(strict=True)
    if not (ROOT / ".git").exists():
        pytest.skip("this copy has no git history; $SEQWIRE_RELEASES names exported releases")
    command = "git", "-C", ROOT, "archive", RELEASES.get(version, version), "client", "server"
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode == 0, f"{done.stderr.decode()}In a shallow clone: git fetch --unshallow"
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(scratch, filter="data")
    return scratch


def importing(source):
    """The environment in which a child process imports that source, and not this checkout's."""
    path = [source / "client", source / "server", os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(map(str, filter(None, path)))}
