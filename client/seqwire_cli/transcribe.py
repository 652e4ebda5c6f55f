"""`seqwire transcribe`."""

import argparse
import re
from functools import partial
from pathlib import Path

from seqwire._shared.alphabets.listing import read_text
from seqwire._shared.text.segments import Segment
from seqwire_cli import recordings
from seqwire_cli.options import Option, parse_file, read_options


def parse_hotwords(given: str) -> tuple[list[str], Path | None]:
    """The phrases, and their file if any. Only what can be a file's name is looked for."""
    path = Path(given)
    if given.lower().endswith(".txt") or ("," not in given and path.is_file()):
        phrases, file = read_text(path).splitlines(), path
    else:
        phrases, file = re.split("[,\n\u3001\uff0c]", given), None
    return [phrase.strip() for phrase in phrases if phrase.strip()], file


OPTIONS = (
    Option("files", "Audio or video.", metavar="FILE", parse=list, several=True),
    *recordings.OPTIONS,
    Option("--lm", "A language model, in place of the model's own.", parse=parse_file),
    Option(
        "--hotwords",
        "Phrases to favour, with commas between. Or a file with one on each line.",
        parse=parse_hotwords,
        metavar="PHRASES|FILE",
    ),
)


def run(given: argparse.Namespace) -> None:
    """Turn recordings into text or subtitles."""
    from seqwire import text

    options = read_options(OPTIONS, given)
    files = [Path(name) for name in options["files"]]
    hotwords, hotwords_file = options["hotwords"] or (None, None)
    inputs = [*files, *filter(None, (hotwords_file, options["lm"]))]
    targets = recordings.find_targets(options, files, inputs)
    with recordings.open_model(options) as (gpu, model):
        decoder, info = None, model.info
        if options["lm"] and info.alphabet:
            lm = text.LanguageModel(gpu, options["lm"])
            decoder = text.Decoder(gpu, info.alphabet, lm, frame_seconds=info.frame_seconds)

        def work(file: Path, progress: recordings.Progress) -> list[Segment]:
            return model.transcribe(file, hotwords, decoder=decoder, progress=progress)

        works = [partial(work, file) for file in files]
        recordings.work_through(files, works, targets, options["jobs"])
