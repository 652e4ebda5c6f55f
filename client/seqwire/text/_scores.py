"""Sending scores to a decoder or an aligner, and reading what it finds."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqwire._link import Link
from seqwire._link.waiting import Steps
from seqwire._session.session import Session
from seqwire._shared.alphabets.alphabet import Alphabet
from seqwire._shared.checks import invalid
from seqwire._shared.operations.text import check_scores
from seqwire._shared.settings.text import ScoreSettings
from seqwire._shared.text.segments import Segment
from seqwire._shared.text_messages import decode_segment
from seqwire._tensor.host import HostArray, numeric
from seqwire._tensor.references import Held
from seqwire._tensor.tensor import Tensor, converted
from seqwire._tensor.uploads import resident, upload
from seqwire.v1 import text_pb2 as pb
from seqwire.v1.compute_pb2 import Command, Reply


class Batch(NamedTuple):
    """The arguments of `text_decode`, and whether they were one [frames, classes] array."""

    x: Tensor
    lengths: Any
    is_single: bool


def score_settings(alphabet: Alphabet, input: str, frame_seconds: float) -> ScoreSettings:
    if not isinstance(alphabet, Alphabet):
        raise invalid("alphabet", f"a {type(alphabet).__name__}", "a text.Alphabet")
    return ScoreSettings(alphabet._settings, input, frame_seconds)


def as_batch(
    link: Link, settings: ScoreSettings, scores: Any, lengths: Any, batch_first: bool
) -> Batch:
    if _is_list_of_arrays(scores):
        parts, own = _checked_list(settings, scores)
        if lengths is not None and numeric("lengths", lengths).tolist() != own:
            raise invalid("lengths", "not the lengths of the arrays in scores", "those, or none")
        return Batch(_end_to_end(link, parts), own, False)
    x = _resident(link, _checked(settings, "scores", scores, True))
    if not isinstance(lengths, Tensor | None):
        lengths = _in_frames(numeric("lengths", lengths), x.shape[-2 if batch_first else 0])
    if x.ndim == 2:
        return Batch(x[None], None if lengths is None else lengths.reshape(-1), True)
    return Batch(x if batch_first else x.permute(1, 0, 2), lengths, False)


def as_recording(link: Link, settings: ScoreSettings, scores: Any) -> Tensor:
    """[frames, classes], which may come as a batch of one."""
    x = _checked(settings, "scores", scores, True)
    if len(x.shape) == 3 and x.shape[0] != 1:
        raise invalid("scores.shape", x.shape, "(frames, classes), of one recording")
    return _resident(link, x).reshape(x.shape[-2:])


def read_segments(link: Link, held: Held) -> Steps[list[Segment]]:
    chunks: list[bytes] = []

    def collect(reply: Reply) -> bytes | None:
        chunks.append(reply.segments_chunk.data)
        return b"".join(chunks) if reply.segments_chunk.last else None

    data = yield from link.call(Command(read_segments=pb.ReadSegments(handle=held._id)), collect)
    return list(map(decode_segment, pb.Segments.FromString(data).segments))


def _in_frames(lengths: NDArray[Any], frames: int) -> NDArray[Any]:
    """SpeechBrain's lengths are shares of the longest, and 1.0 would pass for one frame."""
    if lengths.dtype.kind == "f" and lengths.size and lengths.max() <= 1 < frames:
        expected = f"numbers of frames, such as (lengths * {frames}).round()"
        raise invalid("lengths", "fractions of at most 1", expected)
    return lengths


def _is_list_of_arrays(scores: Any) -> bool:
    if not isinstance(scores, list | tuple):
        return isinstance(scores, np.ndarray) and scores.dtype == object and scores.ndim == 1
    first = scores[0]
    return (first.ndim if isinstance(first, Tensor) else numeric("scores[0]", first).ndim) > 1


def _checked_list(
    settings: ScoreSettings, scores: Any
) -> tuple[list[Tensor | HostArray], list[int]]:
    """Parts to put end to end, and each array's frames. Arrays that are alike make one part, and
    the first is checked for all."""
    if all(type(each) is np.ndarray and each.ndim == 2 and each.size for each in scores) and (
        len({(each.dtype, each.shape[1]) for each in scores}) == 1
    ):
        _checked(settings, "scores[0]", scores[0], False)
        return [HostArray("scores", np.concatenate(list(scores)), "float")], list(map(len, scores))
    parts = [_checked(settings, f"scores[{n}]", each, False) for n, each in enumerate(scores)]
    return parts, [part.shape[0] for part in parts]


def _checked(settings: ScoreSettings, name: str, value: Any, batched: bool) -> Tensor | HostArray:
    if isinstance(value, Mapping):  # As a Hugging Face model returns.
        raise invalid(name, f"a {type(value).__name__}", "an array, such as an output's `.logits`")
    x = value if isinstance(value, Tensor) else HostArray(name, value, "float")
    if not batched and len(x.shape) == 3 and x.shape[0] == 1:  # A model's output for one input.
        return _checked(settings, name, value[0], False)
    check_scores(settings, name, x, batched)
    if settings.input != "probs" and name in ("scores", "scores[0]") and isinstance(x, HostArray):
        first = x.values.reshape(-1, x.shape[-1])[:8]
        if first.min() >= 0 and np.allclose(first.sum(axis=1, dtype=float), 1, atol=1e-2):
            warnings.warn('these scores look like probabilities. If so, give input="probs"')  # noqa: B028
        elif settings.input == "log_probs" and 0.01 < first.max() < np.inf:
            warnings.warn('log-probabilities are at most 0. For logits, give input="logits"')  # noqa: B028
    return x


def _resident(link: Link, x: Tensor | HostArray) -> Tensor:
    tensor: Tensor = resident(link, "scores", x, None) if isinstance(x, Tensor) else upload(link, x)
    return tensor


def _end_to_end(link: Link, parts: list[Tensor | HostArray]) -> Tensor:
    if len(parts) == 1:
        return _resident(link, parts[0])
    dtypes = {part.dtype for part in parts}
    hosted = [part for part in parts if isinstance(part, HostArray)]
    if len(hosted) == len(parts) and len(dtypes) == 1:
        whole = copy.copy(hosted[0])
        whole.shape = sum(part.shape[0] for part in parts), whole.shape[1]
        whole.values = np.concatenate([part.values.reshape(-1) for part in hosted])
        return _resident(link, whole)
    dtype = dtypes.pop() if len(dtypes) == 1 else "float64" if "float64" in dtypes else "float32"
    return Session(link).concatenate([converted(_resident(link, part), dtype) for part in parts])
