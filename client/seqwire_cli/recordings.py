"""What `transcribe` and `align` share: finding the model, and working through files.

Every command imports this for its options, so the rest of the client loads only when it is used.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from functools import partial
from pathlib import Path
from typing import Any

import seqwire
from seqwire._shared.checks import invalid
from seqwire._shared.text.segments import SUFFIXES, Segment
from seqwire.errors import SeqwireError, UnavailableError
from seqwire_cli.options import Option, choice, parse_choice, parse_integer

FORMATS = [suffix[1:] for suffix in SUFFIXES]
BAR = "{desc} {percentage:3.0f}%|{bar}| {n:,.0f} of {total:,.0f} s [{elapsed}<{remaining}]"

Progress = Callable[[float, float | None], object]
Work = Callable[[Progress], list[Segment]]


def _parse_format(given: str) -> str:
    spellings = {name.lower(): name for name in FORMATS}
    return spellings[parse_choice(list(spellings), given.lower().removeprefix("."))]


OPTIONS = (
    Option(
        "--model",
        "A model folder, for a private server. Or a name at $SEQWIRE_ADDRESS.",
        metavar="FOLDER|NAME",
        needed=True,
    ),
    Option(
        "--output",
        "A file, whose suffix gives its format, or a folder. Without it, text is printed.",
        metavar="PATH",
        short="-o",
    ),
    Option(
        "--format", "For files in that folder, if not srt.", None, _parse_format, "|".join(FORMATS)
    ),
    Option("--jobs", "Files at once.", 8, partial(parse_integer, least=1, most=256), "N"),
    choice("--dtype", "In which a private server's model computes.", ("float32", "float16")),
)


def find_targets(
    options: dict[str, Any], recordings: Sequence[Path], inputs: Sequence[Path]
) -> list[Path | None]:
    """Where each recording's result goes. A mistake is found now, and not after the work."""
    for name in ("av", "tqdm"):
        if importlib.util.find_spec(name) is None:
            raise UnavailableError(
                f"No module named {name!r}. This needs the `audio` extra; in a clone of seqwire, "
                "run: pip install '.[audio]'"
            )
    format = options["format"]
    if (given := options["output"]) in (None, "-"):
        if format:
            raise argparse.ArgumentError(None, "--format is for files, so it needs --output")
        return [None] * len(recordings)
    output = Path(given).expanduser()
    is_file = output.suffix.lower() in map(str.lower, SUFFIXES) and not output.is_dir()
    if given.endswith(("/", "\\")) or output.is_dir() or (len(recordings) > 1 and not is_file):
        targets = [output / f"{each.stem}.{format or 'srt'}" for each in recordings]
    elif len(recordings) > 1:
        raise argparse.ArgumentError(None, "--output: several recordings need a folder")
    elif not is_file:
        message = f"--output: {given!r} is no folder, and does not end in {', '.join(SUFFIXES)}"
        raise argparse.ArgumentError(None, message)
    elif format and output.suffix.lower() != f".{format.lower()}":
        raise argparse.ArgumentError(None, f"--output: {given!r} does not end in .{format}")
    else:
        targets = [output]
    taken = {_identity(each): f"the input {each}" for each in inputs}
    for recording, target in zip(recordings, targets, strict=True):
        if other := taken.get(_identity(target)):
            raise argparse.ArgumentError(None, f"--output: {target} would replace {other}")
        taken[_identity(target)] = f"the result for {recording}"
    targets[0].parent.mkdir(parents=True, exist_ok=True)
    return [*targets]


def _identity(path: Path) -> str:
    """The disks of macOS and Windows ignore letter case."""
    name = os.path.realpath(path)
    return name if sys.platform == "linux" else name.casefold()


@contextlib.contextmanager
def open_model(options: dict[str, Any]) -> Iterator[tuple[seqwire.Session, seqwire.Model]]:
    """A bare name that is a folder's too means the served model, if there is an address."""
    name, path = options["model"], Path(options["model"]).expanduser()
    is_name = path.name == name
    if path.is_dir() and not (is_name and os.environ.get("SEQWIRE_ADDRESS")):
        name, gpu = "model", seqwire.local(models={"model": path}, dtype=options["dtype"])
    elif not is_name:
        raise invalid("--model", f"{name!r}, which is no folder", "one, or a served model's name")
    else:
        gpu = seqwire.connect()
    with gpu:
        yield gpu, gpu.model(name)


def work_through(
    recordings: Sequence[Path], works: Sequence[Work], targets: Sequence[Path | None], jobs: int
) -> None:
    """A file that fails does not stop the others, but the command fails."""
    from tqdm import tqdm

    from seqwire import text

    tqdm.set_lock(threading.RLock())  # Its own is one for processes.

    def run(recording: Path, work: Work, target: Path | None) -> list[Segment]:
        name = _printable(recording.name)
        with tqdm(desc=name, unit=" s", unit_scale=True, leave=False, disable=None) as bar:

            def progress(done: float, seconds: float | None) -> None:
                if seconds:
                    bar.total, bar.bar_format = max(seconds, done), BAR
                bar.update(done - getattr(bar, "n", 0))

            segments = work(progress)
        if target:
            text.write(target, segments)
        return [] if target else segments

    pool, failures, is_one = futures.ThreadPoolExecutor(jobs), 0, len(recordings) == 1
    try:
        results = [pool.submit(run, *each) for each in zip(recordings, works, targets, strict=True)]
        with tqdm(results, unit=" files", disable=is_one or None) as bar:
            for recording, result in zip(recordings, bar, strict=True):
                try:
                    segments = result.result()
                except (SeqwireError, OSError) as error:
                    failures += 1
                    reason = error.message if isinstance(error, SeqwireError) else str(error)
                    place = "" if str(recording) in reason else f"{recording}: "
                    tqdm.write(_printable(f"seqwire: {place}{reason}"), sys.stderr)
                    continue
                for segment in segments:
                    columns = [] if is_one else [str(recording)]
                    columns += [_time(segment.start), _time(segment.end), segment.text]
                    tqdm.write("\t".join(map(_printable, columns)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if failures:
        sys.exit(1)


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:.2f}"


def _printable(line: str) -> str:
    return "".join(" " if each < " " or "\x7f" <= each < "\xa0" else each for each in line)
