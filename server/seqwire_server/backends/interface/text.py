"""What a beam search for words is given, and what it finds. `cpu/text_search.py` defines it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared.operations.parameters import Array

# A label is spelled in symbols. The low 8 bits of a positive one are a byte to look up in the
# tries, or 0 for none. Its other bits tell apart characters that are looked up alike.
SPACE = -1  # Ends a word. It may not follow JOIN.
ENTER = -2  # Before a character of a script without spaces: ends a word, unless it follows JOIN.
JOIN = -3  # After such a character: the word goes on, though hot words are matched as if it ended.
BREAK = -4  # After JOIN: the word ends after all.

# In place of the number of one of the language model's words:
UNKNOWN = -1  # It lacks this word, and has no <unk>.
NO_WORD = -2  # There is nothing to score.

MAX_FRAME_CLASSES = 32  # A frame's best classes are tried. The blank is always one of them.
FULLY_TRIED_CLASSES = 4  # A class with k better ones extends only the best beam * 4 / k hypotheses.
RECENT_WORDS = 5  # Of hypotheses that differ only before so many words, nbest are kept.


class Labels(NamedTuple):
    """Label c is class c. A class of a script without spaces may have a second label, with which
    its word goes on.

    Attributes:
        classes: each label's.
        joining: for each class, that second label or -1.
        symbols: those of label i are from offsets[i] to before offsets[i + 1].
        tokens: for each label, its word in a language model over tokens. One for a lone SPACE is
            scored only where that ends a word.
    """

    classes: Array
    joining: Array
    offsets: Array
    symbols: Array
    tokens: Array


class Vocabulary(NamedTuple):
    """A trie of words. Node 0 is the root, and the nodes from children[i] to before children[i + 1]
    follow node i, in the order of their `last_bytes`.

    Attributes:
        words: for each node, the language model's word that ends there, UNKNOWN or NO_WORD.
        best: the log10 of the highest unigram probability among the words that begin so.
    """

    children: Array
    last_bytes: Array
    words: Array
    best: Array


class Hotwords(NamedTuple):
    """An Aho-Corasick automaton for phrases between spaces, on a trie as in `Vocabulary`.

    Attributes:
        shorter: for each node, that of its longest proper suffix.
        depths: the number of bytes that lead to it.
        bonuses: what reaching it earns.
        estimates: what a match that is under way there has earned so far, should it be completed.
    """

    children: Array
    last_bytes: Array
    shorter: Array
    depths: Array
    bonuses: Array
    estimates: Array


class Scoring(NamedTuple):
    """
    Attributes:
        order: the language model's, or 0 without one.
        over_words: whether there is one over words.
        closed: whether only the vocabulary's words and hot words may be written.
        start, end, unknown: its words <s>, </s> and <unk>.
        lm_weight: what multiplies its log10 probabilities, and the next three.
        unknown_score: stands for the unigram probability of UNKNOWN.
        byte_score: what each byte of a word outside the vocabulary adds.
        hot_score: the least for a hot word.
        margin: a hypothesis that is so far behind the best is dropped.
    """

    blank: int
    beam: int
    order: int
    over_words: bool
    closed: bool
    start: int
    end: int
    unknown: int
    lm_weight: float
    unknown_score: float
    byte_score: float
    hot_score: float
    word_bonus: float
    margin: float


class Search(NamedTuple):
    """All arrays are on the device, and int32 or float32.

    Attributes:
        ngrams: the four arrays of `Ngrams`, or none.
        beams: for live streams, each sequence's last `Found.beams`, or None at its start.
    """

    scoring: Scoring
    labels: Labels
    vocabulary: Vocabulary
    ngrams: tuple[Array, ...]
    hotwords: Hotwords
    nbest: int
    beams: list[Any] | None = None


class Found(NamedTuple):
    """The best texts, were each sequence to end here.

    Attributes:
        scores: [batch, nbest], best first, and -inf where there are no more.
        places: [batch, nbest], the hypothesis in the beam that adds most to each.
        unfinished: [batch], whether every hypothesis ends within a word of a closed vocabulary.
        paths: on the device, [traced, rows]: each frame's label. Traced are the hypotheses in
            `places`, or with `Search.beams` all of the beam. A missing one repeats the first.
        origins: [batch, traced], the place in the earlier beam at which each path began.
        beams: with `Search.beams`, what the next chunks go on from.
    """

    scores: NDArray[np.float64]
    places: NDArray[np.int32]
    unfinished: NDArray[np.bool_]
    paths: Array
    origins: NDArray[np.int32]
    beams: list[Any] | None
