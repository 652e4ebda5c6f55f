"""What each release promised: its public API, the files that it wrote, and its client.

A folder named after a version holds what `python -m release.pin` made with that version's code.
Those files never change.
"""

from pathlib import Path

# Each release's version and commit.
RELEASES = {"0.1.0": "43b19af", "0.2.0": "0ff6d26"}


def folder(version):
    return Path(__file__).parent / version
