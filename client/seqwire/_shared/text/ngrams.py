"""A back-off n-gram model, as a trie in flat arrays."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checks import invalid
from seqwire._shared.slices import pause

MAX_ORDER = 6
ARRAYS = {"last_words": "int32", "scores": "float32", "backoffs": "float32", "children": "int32"}

_WORD = re.compile(r"[^\s\ud800-\udfff]+", re.ASCII)


class Ngrams(NamedTuple):
    """N-grams are numbered from 0: the unigrams in the order of `words`, then the bigrams, and so
    on. Those of one order are sorted by the number of their context, which is the n-gram without
    its last word, and then by that word. Every context is an n-gram of the model.

    Attributes:
        last_words: for each n-gram, its last word's place in `words`.
        scores: for each n-gram, the log10 of that word's probability after its context.
        backoffs: for each n-gram below the highest order, the log10 of its back-off weight.
        children: one longer than `backoffs`. The n-grams from children[i] to before
            children[i + 1] are those whose context is n-gram i. The first is len(words).
    """

    words: list[str]
    order: int
    last_words: NDArray[np.int32]
    scores: NDArray[np.float32]
    backoffs: NDArray[np.float32]
    children: NDArray[np.int32]


def level_starts(ngrams: Ngrams) -> list[int]:
    """The number of the first n-gram of each order, and then the count of all. An order above the
    first may be empty."""
    starts = [0, len(ngrams.words)]
    while len(starts) <= ngrams.order and starts[-1] < len(ngrams.children):
        starts.append(int(ngrams.children[starts[-1]]))
    return starts


def check(ngrams: Ngrams) -> None:
    """Check all that `Ngrams` promises, so that no walk of the trie can leave its arrays. Scores
    and back-off weights may be -inf, but not NaN or +inf."""
    words, order, last_words, scores, backoffs, children = ngrams
    checks.integer("order", order, 1, MAX_ORDER)
    _check_words(words)
    for name, dtype in ARRAYS.items():
        array = getattr(ngrams, name)
        if not isinstance(array, np.ndarray) or array.dtype != dtype or array.ndim != 1:
            got = f"{array.dtype}{list(array.shape)}" if hasattr(array, "dtype") else type(array)
            raise invalid(name, got, f"an array of {dtype} with one axis")
    count = checks.integer("len(last_words)", len(last_words), len(words))
    if len(scores) != count:
        raise invalid("len(scores)", len(scores), f"{count}, one for each n-gram")
    if len(children) != len(backoffs) + 1:
        raise invalid("len(children)", len(children), f"{len(backoffs) + 1}, len(backoffs) + 1")
    if (ends := (int(children[0]), int(children[-1]))) != (len(words), count):
        raise invalid("the range of children", ends, str((len(words), count)))
    _require("children", children, children[1:] >= children[:-1], "no decrease", 1)
    if level_starts(ngrams)[order - 1 :] != [len(backoffs), count]:
        raise invalid("len(backoffs)", len(backoffs), f"one for each n-gram below order {order}")
    for name, values in ("scores", scores), ("backoffs", backoffs):
        _require(name, values, values < np.inf, "a finite number or -inf")

    in_range = last_words.view(np.uint32) < len(words)  # A negative one looks huge.
    _require("last_words", last_words, in_range, f"0 to {len(words) - 1}")
    ascending = np.ones(count + 1, bool)
    ascending[1:count] = last_words[1:] > last_words[:-1]
    ascending[children] = True
    _require("last_words", last_words, ascending, "ascending words after each context")


def _check_words(words: list[str]) -> None:
    checks.integer("len(words)", len(words), 1)
    for index, word in enumerate(words):
        if not isinstance(word, str) or not _WORD.fullmatch(word):
            raise invalid(f"words[{index}]", ascii(word), "text with no ASCII white space")
        pause()
    if len(set(words)) < len(words):
        word, times = Counter(words).most_common(1)[0]
        raise invalid(f"the word {word!r}", f"listed {times} times", "distinct words")


def _require(
    name: str, values: NDArray[Any], good: NDArray[np.bool_], expected: str, first: int = 0
) -> None:
    if not good.all():
        index = first + int(good.argmin())
        raise invalid(f"{name}[{index}]", values[index], expected)
