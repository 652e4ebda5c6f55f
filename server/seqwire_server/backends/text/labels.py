"""Spelling an alphabet's classes for a search, and reading words off the paths that it finds."""

import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.text.alphabet import AlphabetSettings
from seqwire._shared.text.letters import UNSPACED
from seqwire._shared.text.lookup import Lookup
from seqwire._shared.text.segments import Word
from seqwire_server.backends.interface.text import BREAK, ENTER, JOIN, NO_WORD, SPACE, Labels
from seqwire_server.backends.text.arrays import offsets

_SPACE_BYTE = ord(" ")


class Spelled(NamedTuple):
    """The words of several paths. Those of path i are from bounds[i] to before bounds[i + 1].

    Attributes:
        spaced: whether a space comes before each word, or else after the last.
        frames: [2, words], where each begins and ends among all frames.
    """

    words: list[Word]
    bounds: list[int]
    spaced: list[bool]
    frames: NDArray[np.int64]

    def text(self, first: int, end: int) -> str:
        """That of the words from `first` to before `end`."""
        if all(self.spaced[first + 1 : end]):
            return " ".join([word.text for word in self.words[first:end]])
        pairs = zip(self.spaced[first:end], self.words[first:end], strict=True)
        return "".join([" " * spaced + word.text for spaced, word in pairs]).removeprefix(" ")


class Speller:
    """
    Args:
        joins: whether characters of scripts without spaces may form longer words.
        tokens: each class's word in a language model over tokens.
    """

    def __init__(
        self, alphabet: AlphabetSettings, lookup: Lookup, joins: bool, tokens: Mapping[int, int]
    ) -> None:
        texts = [piece.decode(errors="surrogateescape") for piece in alphabet.pieces]
        characters = sorted(set("".join(texts)))
        keys = dict(zip(characters, lookup.spellings(characters), strict=True))
        spelled = [[s for each in text for s in _symbols(each, keys[each])] for text in texts]
        open_ended = [c for c, symbols in enumerate(spelled) if symbols[-1:] == [JOIN]]
        classes = [*range(len(texts)), *open_ended * joins]
        spelled += [spelled[c].copy() for c in open_ended * joins]
        for c in open_ended:
            spelled[c].append(BREAK)
        joining = np.full(len(texts), -1)
        joining[classes[len(texts) :]] = range(len(texts), len(classes))
        arrays = (
            classes,
            joining,
            np.cumsum([0, *map(len, spelled)]),
            [symbol for symbols in spelled for symbol in symbols] + [0],  # Never empty.
            [tokens.get(c, NO_WORD) for c in classes],
        )
        self.labels = Labels(*(np.array(each, np.int32) for each in arrays))

        self._bytes = np.frombuffer(b"".join(alphabet.pieces[c] for c in classes), np.uint8)
        self._sizes = np.array([len(alphabet.pieces[c]) for c in classes])
        self._offsets = offsets(self._sizes)
        self._enters = np.array([symbols[:1] == [ENTER] for symbols in spelled])
        self._joins = np.array([symbols[-1:] == [JOIN] for symbols in spelled])
        self._breaks = np.array([symbols[-1:] == [BREAK] for symbols in spelled])
        # Accents and punctuation stay with the word before them.
        kinds = [unicodedata.category(texts[c][:1] or " ")[0] for c in classes]
        self._follows = np.isin(kinds, ["M", "P"])

    def read(
        self,
        path: NDArray[np.int32],
        scores: NDArray[np.float32],
        lengths: NDArray[np.int64],
        frame_seconds: float,
        first_frame: int = 0,
    ) -> Spelled:
        """`path` has each frame's label and `scores` its log-probability, for several paths end
        to end. A word's confidence is the probability of its frames, for each of its tokens."""
        origins = offsets(lengths)
        changes = np.append(True, path[1:] != path[:-1])
        changes[origins] = True
        starts = np.flatnonzero(changes)
        ends = np.append(starts[1:], len(path))
        is_token = self._sizes[path[starts]] > 0
        starts, ends = starts[is_token], ends[is_token]
        labels, owners = path[starts], origins.searchsorted(starts, "right") - 1

        # Whether a word ends before each token, even without a space.
        apart = np.ones(len(labels), bool)
        before, after = labels[:-1], labels[1:]
        apart[1:] = self._breaks[before] | (self._enters[after] & ~self._joins[before])
        apart[1:] = (apart[1:] & ~self._follows[after]) | (owners[1:] != owners[:-1])

        sizes = self._sizes[labels]
        tokens = np.repeat(np.arange(len(labels)), sizes)  # That of each byte of the text.
        places = offsets(sizes)
        data = self._bytes[(self._offsets[labels] - places)[tokens] + np.arange(len(tokens))]
        is_letter = data != _SPACE_BYTE
        cuts = np.diff(is_letter, prepend=False, append=True) | np.append(~is_letter, True)
        cuts[places[apart]] = True
        firsts, lasts = (np.flatnonzero(is_letter & cut) for cut in (cuts[:-1], cuts[1:]))
        first, last = tokens[firsts], tokens[lasts]

        sums = np.append(0, scores.cumsum(dtype=np.float64))
        totals = np.minimum(sums[ends[last]] - sums[starts[first]], 0)
        confidences = np.exp(totals / (last - first + 1))
        shift = first_frame - origins[owners[first]]
        text = np.insert(data, firsts, _SPACE_BYTE).tobytes().decode(errors="replace")
        frames = np.array([starts[first], ends[last]])
        times = np.round((frames + shift) * frame_seconds, 9).tolist()
        return Spelled(
            list(map(Word, filter(None, text.split(" ")), *times, confidences.tolist())),
            owners[first].searchsorted(np.arange(len(lengths) + 1)).tolist(),
            (np.append(firsts, len(data)) > np.append(0, lasts + 1)).tolist(),
            frames,
        )


def _symbols(character: str, spelling: str) -> list[int]:
    """`spelling` is how it is looked up, which may be no character or several."""
    if character == " ":
        return [SPACE]
    identity, symbols = (ord(character) + 1) << 8, []
    for part in spelling.replace(" ", ""):
        own = [identity | byte for byte in part.encode(errors="surrogateescape")]
        symbols += [ENTER, *own, JOIN] if UNSPACED.match(part) else own
    return symbols or [identity]
