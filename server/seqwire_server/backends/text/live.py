"""A search that takes a stream's scores a chunk at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.text.segments import Segment
from seqwire_server.backends.interface import Array
from seqwire_server.backends.interface.text import Hotwords
from seqwire_server.backends.text.decoder import TextDecoder
from seqwire_server.backends.text.labels import Spelled

# Words are settled once all hypotheses agree on them, or else as the best has them after so many
# frames. So a chunk's cost does not grow with the stream.
OPEN_FRAMES = 1000


class LiveSearch:
    """Each text that it gives begins with the space that parts it from the settled text, if any."""

    def __init__(self, decoder: TextDecoder, hotwords: Hotwords, nbest: int) -> None:
        self.decoder, self.hotwords, self.nbest = decoder, hotwords, nbest
        self._beam: Any = None
        # For each hypothesis, the labels and log-probabilities of the frames that are not settled.
        self._paths, self._scores = np.zeros((1, 0), np.int32), np.zeros((1, 0), np.float32)
        self._first_frame, self._after_space = 0, False
        self._best: Spelled | None = None  # The first of those paths, once it has been read.
        self._settled = Segment("", None, None)
        self._endings, self._is_unfinished = [(0.0, 0)], False  # As in `Found`.

    @staticmethod
    def advance(searches: Sequence["LiveSearch"], x: Array, lengths: NDArray[np.int64]) -> None:
        """They have one decoder, hot words and nbest. `x` is as for `TextDecoder.search`."""
        first, beams = searches[0], [each._beam for each in searches]
        found, paths, scores = first.decoder.search(x, lengths, first.hotwords, first.nbest, beams)
        assert found.beams is not None
        for n, (own, end) in enumerate(zip(searches, lengths.cumsum().tolist(), strict=True)):
            own._beam, own._is_unfinished = found.beams[n], bool(found.unfinished[n])
            own._endings = [*zip(found.scores[n].tolist(), found.places[n].tolist(), strict=True)]
            origins, chunk = found.origins[n], slice(end - lengths[n], end)
            own._paths = np.hstack([own._paths[origins], paths[:, chunk]])
            own._scores = np.hstack([own._scores[origins], scores[:, chunk]])
            own._best = own._read(0)
            own._settle(own._agreed_frames(own._best))

    def follow(self, path: NDArray[np.int32], scores: NDArray[np.float32]) -> None:
        """Greedy decoding, in place of `advance`: the one hypothesis goes on with those labels."""
        self._paths = np.hstack([self._paths, path[None]])
        self._scores = np.hstack([self._scores, scores[None]])
        self._best = self._read(0)
        self._settle(self._agreed_frames(self._best))

    def take_settled(self) -> Segment:
        """The words that were settled since the last call."""
        settled, self._settled = self._settled, Segment("", None, None)
        return settled

    def tentative(self) -> Segment:
        """The best hypothesis's words after those. The last may be incomplete."""
        return self._segment(self._best or self._read(0))

    def final(self) -> Segment:
        """The same, if the stream ends here, with alternatives."""
        texts: dict[str, Segment] = {}
        for score, place in self._endings:
            if score > -math.inf:
                segment = self._segment(self._read(place), self._is_unfinished)
                segment.score = None if self._is_unfinished else score
                texts.setdefault(segment.text, segment)
        best, *others = texts.values()
        best.alternatives = others
        return best

    def _agreed_frames(self, best: Spelled) -> int:
        """How many frames can be settled. They end before a word, unless none is near."""
        frames = self._paths.shape[1]
        differs = np.append((self._paths != self._paths[0]).any(axis=0), True)
        agreed = max(int(differs.argmax()), frames - OPEN_FRAMES)
        starts, ends = best.frames
        is_apart = starts >= np.append(0, ends[:-1])  # One token may spell the ends of two words.
        cut = int(starts[is_apart & (starts < agreed)].max(initial=0))
        return agreed if frames - cut > 2 * OPEN_FRAMES else cut

    def _settle(self, frames: int) -> None:
        if not frames:
            return
        spelled = self._read(0, frames)
        segment = self._segment(spelled)
        self._settled.text += segment.text
        self._settled.words += segment.words
        self._after_space = spelled.spaced[-1] or (self._after_space and not segment.words)
        held = np.logical_and.accumulate(self._paths[:, frames:] == self._paths[0, frames - 1], 1)
        blank = self.decoder.settings.scores.alphabet.blank
        self._paths = np.where(held, np.int32(blank), self._paths[:, frames:])
        self._scores = self._scores[:, frames:]
        self._first_frame += frames
        self._best = None

    def _read(self, place: int, frames: int | None = None) -> Spelled:
        path, scores = self._paths[place, :frames], self._scores[place, :frames]
        if not len(path):
            return Spelled([], [0, 0], [False], np.zeros((2, 0), np.int64))
        seconds, lengths = self.decoder.settings.scores.frame_seconds, np.array([len(path)])
        return self.decoder.speller.read(path, scores, lengths, seconds, self._first_frame)

    def _segment(self, spelled: Spelled, without_last: bool = False) -> Segment:
        words = spelled.words[: -1 if without_last else None]
        space = " " * bool(words and (self._after_space or spelled.spaced[0]))
        return Segment(space + spelled.text(0, len(words)), None, None, words=words)
