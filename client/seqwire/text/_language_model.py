"""An n-gram model on the server."""

from __future__ import annotations

import contextlib
import importlib.util
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from seqwire._drafts import replacing
from seqwire._layers.part import Resource
from seqwire._link.waiting import Steps, waits
from seqwire._mode import Mode
from seqwire._session.session import Session, link_of
from seqwire._shared.checks import reported_as
from seqwire._shared.operations.text import LmSizes
from seqwire._shared.text.ngram_files import read_ngrams, write_ngrams
from seqwire._shared.text.ngrams import ARRAYS, Ngrams
from seqwire._tensor.tensor import read_all
from seqwire._tensor.texts import SentTexts
from seqwire._tensor.uploads import argument, operands
from seqwire.v1.compute_pb2 import Command
from seqwire.v1.text_pb2 import CreateLanguageModel

BAR_DELAY_SECONDS = 1.0


class LanguageModel(Resource[Mode]):
    """A back-off n-gram model, which is read here and kept on the server.

    Args:
        path: an ARPA file, which may be gzipped, or what `save` wrote.

    Attributes:
        order: the length of its longest n-grams.
        words: its vocabulary.
    """

    @reported_as("create_language_model")
    def __init__(self, gpu: Session[Mode], path: str | os.PathLike[str]) -> None:
        super().__init__(link := link_of(gpu))
        link.require_revision(3, "seqwire.text")
        with _progress_bar(path := Path(path)) as progress:
            ngrams = read_ngrams(path, progress)
        self.order, self.words = ngrams.order, tuple(ngrams.words)
        self._settings = LmSizes(len(ngrams.scores), len(ngrams.backoffs))
        words = SentTexts(link, "words", ngrams.words)
        arrays = {n: argument(link, n, getattr(ngrams, n), None) for n in ARRAYS}
        create = CreateLanguageModel(
            result=self._id, words=words.message, order=self.order, **operands(**arrays)
        )
        link.send(Command(create_language_model=create))

    def __repr__(self) -> str:
        sizes = f"order={self.order}, words={len(self.words)}, ngrams={self._settings.ngrams}"
        return f"LanguageModel({sizes}{', closed' * (self._handle is None)})"

    @waits("lm_score")
    def score(self, sentence: str, bos: bool = True, eos: bool = True) -> Steps[float]:
        """The log10 of a sentence's probability, as KenLM gives it. Letter case counts.

        Args:
            bos, eos: whether it begins after <s>, and whether </s> follows it.
        """
        [totals] = yield from read_all(self._call("lm_score", [sentence], bos, eos))
        return float(totals[0])

    @waits("save")
    def save(self, path: str | os.PathLike[str]) -> Steps[None]:
        """Write it in a form that opens at once."""
        arrays = yield from read_all(self._call("lm_arrays"))
        with replacing(os.fspath(path)) as [file]:
            write_ngrams(file, Ngrams(list(self.words), self.order, *arrays))


@contextlib.contextmanager
def _progress_bar(path: Path) -> Iterator[Callable[[int], object] | None]:
    """On a terminal, with the `text` extra."""
    if importlib.util.find_spec("tqdm") is None:
        yield None
        return
    from tqdm import tqdm

    size = path.stat().st_size
    with tqdm(
        desc=path.name, total=size, unit="B", unit_scale=True, delay=BAR_DELAY_SECONDS, disable=None
    ) as bar:
        yield bar.update
