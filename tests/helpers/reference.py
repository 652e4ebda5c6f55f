"""Reference data that is kept outside the repository."""

import os
from pathlib import Path

import pytest

from helpers.processes import ROOT

SHARED = Path(os.environ.get("SEQWIRE_SHARED", ROOT.parent / "shared")).absolute()


def absent(path):
    return f"{path} is absent; $SEQWIRE_SHARED names the folder of reference data"


def skipped(path, arguments=1):
    """The parameters of one skipped test, in place of those that `path` would give."""
    return [pytest.param(*[None] * arguments, marks=pytest.mark.skip(reason=absent(path)))]
