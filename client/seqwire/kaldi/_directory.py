"""A data directory: the tables that describe a corpus, side by side."""

import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from seqwire._shared.checks import flag, invalid, reported_as
from seqwire.errors import SeqwireError
from seqwire.kaldi import _layout
from seqwire.kaldi._lookup import Table
from seqwire.kaldi._names import shown
from seqwire.kaldi._waves import Wave

_UTTERANCE_LISTS = ("utt2spk", "segments", "feats.scp", "wav.scp", "text")


class DataDirectory(Mapping[str, Table]):
    """A data directory's tables by their file names: `data["text"]["utt1"]`.

    Each table is opened when it is first asked for.

    Args:
        allow_commands: run the entries that end in `|`, as those of `wav.scp` often do.
    """

    @reported_as("DataDirectory")
    def __init__(self, path: str | os.PathLike[str], *, allow_commands: bool = False) -> None:
        if not isinstance(path, str | os.PathLike):
            raise invalid("path", repr(path), "a path")
        self._allow_commands = flag("allow_commands", allow_commands)
        self._path = Path(path).absolute()
        self._name = shown(os.fspath(path))
        files = sorted(each for each in self._path.iterdir() if _is_table(each))
        self._tables: dict[str, Table | None] = dict.fromkeys(each.name for each in files)
        if not any(map(self.__contains__, _UTTERANCE_LISTS)):
            expected = f"a data directory, with {' or '.join(_UTTERANCE_LISTS)}"
            raise invalid(self._name, "a folder with no table of utterances", expected)

    def __len__(self) -> int:
        return len(self._tables)

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __contains__(self, name: object) -> bool:
        return name in self._tables

    def __getitem__(self, name: str) -> Table:
        if name not in self._tables:
            raise KeyError(f"{self._name} has no table {name!r}")
        if (table := self._tables[name]) is None:
            kind = _layout.KINDS.get(name)
            table = Table(self._path / name, kind=kind, allow_commands=self._allow_commands)
            self._tables[name] = table
        return table

    def __repr__(self) -> str:
        return f"<kaldi.DataDirectory {self._name} with {', '.join(map(shown, self))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled directory is opened again where it is loaded."""
        reopen = functools.partial(DataDirectory, allow_commands=self._allow_commands)
        return reopen, (self._path,)

    @functools.cached_property
    def utterances(self) -> tuple[str, ...]:
        """The keys of `utt2spk`, or else of `segments`, `feats.scp`, `wav.scp` or `text`."""
        return tuple(self[next(filter(self.__contains__, _UTTERANCE_LISTS))])

    @reported_as("DataDirectory.wave")
    def wave(self, utterance: str) -> Wave:
        """An utterance's audio from `wav.scp`, cut by `segments` if the directory has that file."""
        recordings = self._recordings
        segment = self["segments"][utterance] if "segments" in self else None
        try:
            if segment and segment.recording not in recordings:
                raise invalid("its recording", repr(segment.recording), "a key of wav.scp")
            wave = recordings._read(segment.recording if segment else utterance, segment)
            if not isinstance(wave, Wave):
                raise invalid("its entry in wav.scp", "no audio", "a WAV file")
        except SeqwireError as error:
            error.message = f"utterance {utterance!r}: {error.message}"
            raise
        return wave

    @functools.cached_property
    def _recordings(self) -> Table:
        if "wav.scp" not in self:
            raise invalid(self._name, "a data directory without wav.scp", "one with audio")
        if "segments" in self:
            self["wav.scp"]._expect_segments(each.recording for each in self["segments"].values())
        return self["wav.scp"]


def _is_table(path: Path) -> bool:
    name = path.name
    known = name in _layout.KINDS or _layout.MAP_NAME.fullmatch(name) or name.endswith(".scp")
    return bool(known) and not name.startswith(".") and not path.is_dir()
