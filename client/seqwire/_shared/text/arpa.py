"""Reading the ARPA format, a block of lines at a time."""

import codecs
import io
import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.checks import invalid, unsupported
from seqwire._shared.text.fields import Fields, Indexes, WordIds
from seqwire._shared.text.ngrams import MAX_ORDER, Ngrams
from seqwire._shared.text.trie import Entries, build
from seqwire.errors import InvalidArgumentError

BLOCK_BYTES = 1 << 18
MAX_LINE_BYTES = 1 << 20

_HEADING = re.compile(rb"^[ \t]*(\\\S+)[ \t\r]*$", re.MULTILINE)
_COUNT = re.compile(rb"\s*ngram\s+(\d{1,18})\s*=\s*(\d{1,18})\s*")
_OTHER_FORMATS = {  # By how a file begins: what it is, and what to bring instead.
    (b"mmap lm ",): ("a KenLM binary", "the ARPA file that build_binary made it from"),
    (b"iARPA", b"qARPA", b"blmt", b"Qblmt"): (
        "in one of IRSTLM's own formats",
        "an ARPA file, which `compile-lm --text=yes` writes from an unquantised model",
    ),
    (b"version https://",): ("a Git LFS pointer", "the file that `git lfs pull` fetches"),
    (b"SRILM_BINARY",): ("an SRILM binary", "an ARPA file, which `ngram -write-lm` writes"),
    (b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04"): (
        "compressed, but not with gzip",
        "an ARPA file that is plain or gzipped",
    ),
}


def read_arpa(name: str, file: io.BufferedIOBase) -> Ngrams:
    """Read a file to its end. Errors call it `name`."""
    return _Reader(name, file).read()


class _Reader:
    def __init__(self, name: str, file: io.BufferedIOBase) -> None:
        self._name = name
        self._parts = self._split(file)
        self._heading: bytes | None = None  # The last one read; None at the file's end.
        self._line = 1  # Where the last part that was read begins.
        self._vocabulary = WordIds()
        self._words: list[str] = []

    def read(self) -> Ngrams:
        while self._heading != b"\\data\\":
            self._skip_section()
            if self._heading is None:
                expected = "an ARPA file in UTF-8, or a saved language model"
                raise invalid(self._name, "a file with no \\data\\ line", expected)
        counts = self._counts()
        orders = [self._entries(order, count) for order, count in enumerate(counts, 1)]
        self._expect("\\end\\")
        while self._heading is not None:  # A gzip file's checksum is at its end.
            self._skip_section()
        return build(self._name, self._words, orders)

    def _split(self, file: io.BufferedIOBase) -> Iterator[tuple[bool, bytes]]:
        """Headings, and blocks of the lines between them, each with whether it is a heading."""
        block = file.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
        for starts, (got, expected) in _OTHER_FORMATS.items():
            if block.startswith(starts):
                raise invalid(self._name, got, expected)
        while block:
            block += (rest := file.readline(MAX_LINE_BYTES))
            if len(rest) == MAX_LINE_BYTES:
                line = self._line + block.count(b"\n", 0, -1)
                raise self._error(line, "the length", "over 1 MiB", "a line of an ARPA file")
            for index, part in enumerate(_HEADING.split(block) if b"\\" in block else [block]):
                yield index % 2 == 1, part
                self._line += part.count(b"\n")
            block = file.read(BLOCK_BYTES)

    def _section(self) -> Iterator[bytes]:
        """The blocks up to the next heading."""
        self._heading = None
        for is_heading, part in self._parts:
            if is_heading:
                self._heading = part
                return
            yield part

    def _skip_section(self) -> None:
        for _ in self._section():
            pass

    def _expect(self, heading: str) -> None:
        if self._heading != heading.encode():
            got = _shown(self._heading) if self._heading else "missing, so the file is cut short"
            raise self._error(self._line, "the next heading", got, heading)

    def _counts(self) -> list[int]:
        counts: list[int] = []
        for block in self._section():
            for line, text in enumerate(block.split(b"\n"), self._line):
                if (match := _COUNT.fullmatch(text)) and int(match[1]) == len(counts) + 1:
                    counts.append(int(match[2]))
                elif text.strip() and not text.startswith(b"#"):
                    expected = f"'ngram {len(counts) + 1}=COUNT'"
                    raise self._error(line, "the text", _shown(text.strip()), expected)
        if len(counts) > MAX_ORDER:
            raise unsupported(f"the order of {self._name}", len(counts), f"1 to {MAX_ORDER}")
        if not counts or not counts[0]:
            raise self._error(self._line, "the count of 1-grams", "0 or missing", "at least 1")
        return counts

    def _entries(self, order: int, count: int) -> Entries:
        self._expect(f"\\{order}-grams:")
        start = self._line
        blocks = [self._parse(block, order) for block in self._section()]
        if (found := sum(len(block.ids) for block in blocks)) != count:
            got = f"{found}, where the file ends" if self._heading is None else found
            expected = f"{count}, as \\data\\ says"
            raise self._error(start, f"the number of {order}-grams", got, expected)
        return Entries(*map(np.concatenate, zip(*blocks, strict=True)))

    def _parse(self, block: bytes, order: int) -> Entries:
        fields = Fields(block)
        lines = (self._line + np.flatnonzero(fields.per_line)).astype(np.uint32)
        widths = fields.per_line[fields.per_line > 0]
        firsts = np.cumsum(widths) - widths
        weighted = widths == order + 2
        for row in np.flatnonzero(~weighted & (widths != order + 1))[:1]:
            got = _shown(*fields.texts(firsts[row] + np.arange(widths[row])))
            expected = f"a log probability, a {order}-gram and an optional back-off weight"
            raise self._error(lines[row], "the entry", got, expected)
        scores = self._numbers(fields, firsts, lines, "the log probability")
        backoffs = np.zeros_like(scores)
        weights = firsts[weighted] + order + 1
        backoffs[weighted] = self._numbers(fields, weights, lines[weighted], "the back-off weight")
        words = (firsts[:, None] + np.arange(1, order + 1)).ravel()
        if order == 1:
            self._add_words(fields.texts(words), lines)
        ids = self._vocabulary.find(fields, words)
        for index in np.flatnonzero(ids < 0)[:1]:
            got = _shown(*fields.texts(words[[index]]))
            raise self._error(lines[index // order], "a word", got, "one of the 1-grams")
        return Entries(ids.reshape(-1, order), scores, backoffs, lines)

    def _add_words(self, words: list[bytes], lines: NDArray[np.uint32]) -> None:
        for word, line in zip(words, lines, strict=True):
            self._vocabulary.ids.setdefault(word, len(self._words))
            try:
                self._words.append(word.decode())
            except UnicodeDecodeError as error:
                raise self._error(line, "the word", _shown(word), "UTF-8") from error

    def _numbers(
        self, fields: Fields, indexes: Indexes, lines: NDArray[np.uint32], what: str
    ) -> NDArray[np.float32]:
        numbers = fields.numbers(indexes)
        for row in np.flatnonzero(~(numbers < np.inf))[:1]:
            got = _shown(*fields.texts(indexes[[row]]))
            raise self._error(lines[row], what, got, "a finite number or -inf")
        return numbers

    def _error(self, line: int, what: str, got: object, expected: str) -> InvalidArgumentError:
        return invalid(f"{self._name}, line {line}: {what}", got, expected)


def _shown(*texts: bytes) -> str:
    return f"'{b' '.join(texts).decode(errors='backslashreplace')}'"
