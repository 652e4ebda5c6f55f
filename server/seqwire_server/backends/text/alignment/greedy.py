"""The greedy text: the best class of each frame, as letters with their frames."""

import codecs

import numpy as np

from seqwire_server.backends.interface import Array, Backend
from seqwire_server.backends.text.alignment.spelling import Spellings, letters_of, unspaced
from seqwire_server.backends.text.arrays import Integers, Require, code_points, offsets

_LETTER_BYTES = 256  # A bound on this class's arrays and the later steps' copies, for each letter.
_SILENT_CLASSES = 8  # Columns that are copied at a time.
LOWEST_SCORE = -100.0  # In place of a masked class's, so that every text has a path.


class Greedy:
    """Tokens that spell no letter are left out. Position j lies before letter j.

    Attributes:
        classes, firsts, stops: each token's class, its first letter and the one after its last.
            Tokens that each hold part of a letter all cover it.
        starts, ends: each token's first frame and the one after its last.
        text, letters: the letters, as a string and as code points.
        ended, resumed: for each position, the frame after the letter before it, and the first
            frame of the letter after it. Within a token, `resumed` is the lower.
        spaced: for each position, whether a word may end there.
        margins: for each letter, by how much its token beats `silence`, relative to the median.
        silence: on the device, for each frame: the best score of a class that spells no letter.
    """

    def __init__(self, backend: Backend, spellings: Spellings, x: Array, require: Require) -> None:
        top, self.silence = x.max(axis=1), _silence(backend, spellings, x)
        best = backend.xp.where(top > -np.inf, x.argmax(axis=1), spellings.blank)
        path: Integers = backend.to_host(best).astype(np.int64)
        edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
        classes = path[edges[:-1]]
        texts = [spellings.letters[index] for index in classes.tolist()]
        unfinished = _join_bytes(spellings, classes, texts)
        counts = np.fromiter(map(len, texts), np.int64, len(texts))
        require(_LETTER_BYTES * int(counts.sum()))

        firsts, spoken = offsets(counts), counts + unfinished > 0
        self.classes, self.firsts = classes[spoken], firsts[spoken]
        self.stops = (firsts + counts + unfinished)[spoken]
        self.starts, self.ends = edges[:-1][spoken], edges[1:][spoken]
        self.text = "".join(texts)
        self.letters = code_points(self.text)

        places = np.arange(len(self.text))
        self.ended = np.append(0, self.ends[self.firsts.searchsorted(places, "right") - 1])
        owners = self.stops.searchsorted(places, "right")
        self.resumed = np.append(self.starts[owners], len(x))
        margins = backend.to_host(top - backend.xp.maximum(self.silence, np.float32(LOWEST_SCORE)))
        margins = np.maximum.reduceat(margins, edges[:-1])[spoken][owners].clip(1e-3, 1e3)
        self.margins = margins / np.median(margins) if self.text else margins

        marked = spellings.opens.any() or spellings.closes.any()
        self.spaced = np.full(len(self.text) + 1, not marked)
        self.spaced[firsts[spellings.opens[classes]]] = True
        self.spaced[(firsts + counts)[spellings.closes[classes]]] = True
        alone = unspaced(self.letters)
        self.spaced[1:-1] |= alone[:-1] | alone[1:]
        self.spaced[[0, -1]] = True


def _silence(backend: Backend, spellings: Spellings, x: Array) -> Array:
    silent = np.flatnonzero(spellings.silent)
    best = x[:, spellings.blank]
    for part in np.split(silent, range(_SILENT_CLASSES, len(silent), _SILENT_CLASSES)):
        best = backend.xp.maximum(best, x.take(backend.from_host(part), axis=1).max(axis=1))
    return best


def _join_bytes(spellings: Spellings, classes: Integers, texts: list[str]) -> Integers:
    """Put each character that several tokens spell into the text of the last of them.

    Return 1 for each token that ends within a letter, and 0 for the others.
    """
    unfinished = np.zeros(len(classes), np.int64)
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    waiting: list[int] = []
    if spellings.partial.any():
        for token in np.flatnonzero(~spellings.silent[classes]).tolist():
            decoded = decoder.decode(spellings.pieces[classes[token]])
            if decoded:
                texts[token] = letters_of(decoded)
                unfinished[waiting] = bool(texts[token]) and spellings.partial[classes[token]]
                waiting = []
            if decoder.getstate()[0]:
                waiting = [*waiting[-2:], token]  # A character has four bytes at most.
    return unfinished
