"""From scores to words. The server's `objects/text.py` runs these."""

from collections.abc import Sized
from typing import Annotated, Any, NamedTuple, TypeAlias

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, INTEGERS, Described, Typed, invalid
from seqwire._shared.operations.parameters import (
    Flag,
    Floats,
    Integer,
    OptionalCounts,
    Parameter,
    Result,
    Scope,
    Texts,
)
from seqwire._shared.operations.table import Made, operation
from seqwire._shared.settings.text import ScoreSettings

LANGUAGE_MODEL, DECODER, ALIGNER = "a language model", "a decoder", "an aligner"
SEGMENTS = "segments"

MAX_HOTWORD_CHARACTERS = 500_000  # Of all together.
MAX_WORD_CHARACTERS = 200  # Of a hot phrase or a word of a lexicon.

LanguageModel: TypeAlias = Annotated[Any, Parameter("object", noun=LANGUAGE_MODEL)]
Decoder: TypeAlias = Annotated[Any, Parameter("object", noun=DECODER)]
Aligner: TypeAlias = Annotated[Any, Parameter("object", noun=ALIGNER)]

_SEGMENTS = {"segments": Result(noun=SEGMENTS)}


class LmSizes(NamedTuple):
    """How many n-grams a language model has, and how many of them are below its highest order."""

    ngrams: int
    contexts: int


def check_scores(settings: ScoreSettings, name: str, x: Typed, batched: bool) -> None:
    checks.has_dtype(name, x, *FLOATS)
    if len(x.shape) != 2 and not (batched and len(x.shape) == 3):
        expected = "(frames, classes)" + " or (batch, frames, classes)" * batched
        raise invalid(f"{name}.shape", x.shape, expected)
    if x.shape[-1] != (classes := len(settings.alphabet.tokens)):
        expected = f"{classes} classes on the last axis, as many as the alphabet has"
        if x.shape[-1] == classes + 1:
            expected += ". Does the alphabet lack the blank?"
        raise invalid(f"{name}.shape", x.shape, expected)
    if 0 in x.shape:
        raise invalid(f"{name}.shape", x.shape, "at least one frame, not empty scores")
    checks.fit(name, x.shape, "BTC"[-len(x.shape) :], {})


def check_lengths(name: str, texts: list[str]) -> None:
    if max(map(len, texts), default=0) > MAX_WORD_CHARACTERS:
        at = next(at for at, text in enumerate(texts) if len(text) > MAX_WORD_CHARACTERS)
        got = f"{len(texts[at]):,} characters long"
        raise invalid(f"{name}[{at}]", got, f"at most {MAX_WORD_CHARACTERS}")


def check_options(beam: int, hotwords: list[str], nbest: int) -> None:
    checks.integer("nbest", nbest, 1, beam)
    check_lengths("hotwords", hotwords)
    if (size := len("".join(hotwords)) + len(hotwords)) > MAX_HOTWORD_CHARACTERS:
        raise invalid("hotwords", f"{size:,} characters", f"at most {MAX_HOTWORD_CHARACTERS:,}")


def _decode(decoder: Any, x: Typed, lengths: Any, hotwords: Any, nbest: int) -> list[Made]:
    check_scores(decoder.settings.scores, "x", x, batched=True)
    if lengths is not None:
        checks.has_dtype("lengths", lengths, *INTEGERS)
        checks.fit("lengths", lengths.shape, "B", {"B": x.shape[0]} if len(x.shape) == 3 else {})
    check_options(decoder.settings.search.beam, hotwords or [], nbest)
    return [Made(SEGMENTS, None)]


@operation(results=_SEGMENTS, rule=_decode)
def text_decode(
    scope: Scope,
    decoder: Decoder,
    x: Floats,
    lengths: OptionalCounts = None,
    hotwords: Texts = None,
    nbest: Integer = 1,
) -> Any:
    """The best texts for [batch, frames, classes], or for [frames, classes] end to end."""
    return decoder.decode(scope, x, lengths, hotwords or [], nbest)


def _align(aligner: Any, x: Typed) -> list[Made]:
    check_scores(aligner.settings, "x", x, batched=False)
    return [Made(SEGMENTS, None)]


@operation(results=_SEGMENTS, rule=_align)
def text_align(scope: Scope, aligner: Aligner, x: Floats, lines: Texts) -> Any:
    """Where each line of text, and each of its words, is spoken in [frames, classes]."""
    return aligner.align(scope, x, lines)


def _score(sentences: Sized) -> list[Described]:
    return [Described((len(sentences),), "float64")]


@operation(rule=_score)
def lm_score(
    scope: Scope, lm: LanguageModel, sentences: Texts, bos: Flag = True, eos: Flag = True
) -> Any:
    """The log10 of each sentence's probability, after `<s>` if `bos`, with `</s>` if `eos`."""
    return lm.score(scope, sentences, bos, eos)


def _arrays(lm: Any) -> list[Described]:
    ngrams, contexts = lm.settings
    sizes, dtypes = (ngrams, ngrams, contexts, contexts + 1), ("int32", "float32")
    return [Described((n,), t) for n, t in zip(sizes, dtypes + dtypes[::-1], strict=True)]


@operation(
    results=dict.fromkeys(["last_words", "scores", "backoffs", "children"], Result()), rule=_arrays
)
def lm_arrays(lm: LanguageModel) -> Any:
    """Copies of the tensors that CreateLanguageModel was given."""
    return tuple(array.copy() for array in lm.model.on_device)
