"""`seqwire align`."""

import argparse
from functools import partial
from pathlib import Path

from seqwire._shared.alphabets.listing import read_text
from seqwire._shared.checks import invalid
from seqwire._shared.text.segments import Segment
from seqwire_cli import recordings
from seqwire_cli.options import Option, read_options

OPTIONS = (
    Option(
        "files",
        "A recording and then its transcript, which is plain text. Pairs may follow.",
        metavar="RECORDING TRANSCRIPT",
        parse=list,
        several=True,
    ),
    *recordings.OPTIONS,
)


def run(given: argparse.Namespace) -> None:
    """Find when each line of a transcript is spoken, and each of its words."""
    options = read_options(OPTIONS, given)
    files = [Path(name) for name in options["files"]]
    if len(files) % 2:
        raise argparse.ArgumentError(None, "each recording needs a transcript after it")
    targets = recordings.find_targets(options, files[::2], files)
    with recordings.open_model(options) as (_, model):

        def work(file: Path, transcript: Path, progress: recordings.Progress) -> list[Segment]:
            return model.align(file, _lines(transcript), progress=progress)

        works = [partial(work, *pair) for pair in zip(files[::2], files[1::2], strict=True)]
        recordings.work_through(files[::2], works, targets, options["jobs"])


def _lines(transcript: Path) -> list[str]:
    if transcript.suffix.lower() in (".srt", ".vtt", ".json", ".textgrid", ".ctm"):
        raise invalid(str(transcript), "timed text", "plain text, with a line for each segment")
    lines = [line.strip() for line in read_text(transcript).splitlines() if line.strip()]
    if not lines:
        raise invalid(str(transcript), "empty", "a transcript")
    return lines
