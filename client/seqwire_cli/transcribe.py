"""`seqwire transcribe`."""

import argparse
import re
from functools import partial
from pathlib import Path

from seqwire import text
from seqwire._shared.alphabets.listing import read_text
from seqwire._transcribe.call import Progress
from seqwire_cli import recordings
from seqwire_cli.options import Option, parse_file, read_options


def parse_hotwords(given: str) -> list[str]:
    """Only what can be a file's name is looked for on the disk."""
    path = Path(given)
    if given.lower().endswith(".txt") or ("," not in given and path.is_file()):
        phrases = read_text(path).splitlines()
    else:
        phrases = re.split("[,\n\u3001\uff0c]", given)
    return [phrase.strip() for phrase in phrases if phrase.strip()]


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
    options = read_options(OPTIONS, given)
    files = [Path(name) for name in options["files"]]
    targets = recordings.find_targets(options, files, files)
    with recordings.open_model(options) as (gpu, model):
        decoder, info = None, model.info
        if options["lm"] and info.alphabet:
            lm = text.LanguageModel(gpu, options["lm"])
            decoder = text.Decoder(gpu, info.alphabet, lm, frame_seconds=info.frame_seconds)

        def work(file: Path, progress: Progress) -> list[text.Segment]:
            return model.transcribe(file, options["hotwords"], decoder=decoder, progress=progress)

        works = [partial(work, file) for file in files]
        recordings.work_through(files, works, targets, options["jobs"])
