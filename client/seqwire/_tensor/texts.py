"""Lists of strings on their way to the server."""

import warnings
from collections.abc import Iterable, Mapping

import numpy as np

from seqwire._link import Link
from seqwire._shared.checks import invalid
from seqwire._shared.operations.text import check_options
from seqwire._shared.text.lookup import Lookup
from seqwire._tensor.uploads import MAX_LITERAL_BYTES, resident
from seqwire.v1.text_pb2 import Texts


def as_texts(name: str, given: object) -> list[str]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise invalid(name, f"a {type(given).__name__}", "a list of strings")
    texts = list(given)
    try:
        "".join(texts).encode()
    except (TypeError, UnicodeEncodeError):
        for index, text in enumerate(texts):
            if not isinstance(text, str) or text.encode(errors="replace").decode() != text:
                raise invalid(f"{name}[{index}]", repr(text), "a string of valid Unicode") from None
    return texts


def as_hotwords(given: Iterable[str] | None, beam: int, nbest: int) -> list[str]:
    if isinstance(given, Mapping):
        raise invalid("hotwords", "a mapping", "a list. All have the decoder's hotword_weight")
    phrases = [] if given is None else as_texts("hotwords", given)
    check_options(beam, phrases, nbest)
    return phrases


def warn_of_unspellable(lookup: Lookup, hotwords: list[str], stacklevel: int) -> None:
    if lost := lookup.unspellable(hotwords):
        warnings.warn(
            f"the alphabet cannot spell {len(lost)} of the hot words, such as {lost[0]!r}. "
            "Write them as they are spoken",
            stacklevel=1 + stacklevel,
        )


class SentTexts(list[str]):
    """Checked strings with their message. Keep it until that is sent: it holds any upload."""

    def __init__(self, link: Link, name: str, given: object) -> None:
        super().__init__(as_texts(name, given))
        joined = "".join(self)
        if len(joined) + len(self) <= MAX_LITERAL_BYTES // 2:
            self.message = Texts(values=self)
        else:
            ends = np.fromiter(map(len, self), np.int64, len(self)).cumsum()
            points = np.frombuffer(joined.encode("utf-32-le"), "<i4")
            self._upload = resident(link, name, np.insert(points, ends, -1), "int32")
            self.message = Texts(code_points=self._upload._operand())
