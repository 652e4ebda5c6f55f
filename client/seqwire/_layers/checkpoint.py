"""Saving and loading layers and optimisers. docs/checkpoints.md describes the format."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from seqwire._drafts import replacing
from seqwire._layers.layer import Layer
from seqwire._layers.optimizers import Optimizer
from seqwire._layers.part import SKIPPED, Part, Staged, commit
from seqwire._link.waiting import Steps, finish_now
from seqwire._shared import checks
from seqwire._shared.checkpoint_file import Writer, read_parts, reading
from seqwire._shared.checks import invalid, reported_as
from seqwire.errors import SeqwireError

# The settings that give a layer's parameters their meaning. The others, such as dropout and
# precision, are the loading program's to choose.
_STRUCTURE = (
    *("cell", "input_size", "hidden_size", "num_layers", "bidirectional", "bias", "proj_size"),
    *("in_features", "out_features", "num_embeddings", "embedding_dim"),
)


@reported_as("save")
def save(
    path: str | os.PathLike[str], *, metadata: Mapping[str, Any] | None = None, **parts: Part
) -> None:
    """Write layers and optimisers, under the names given, to one safetensors file on this machine.

    The file is replaced whole or not at all. `metadata` is anything that JSON can hold.
    """
    _check_blocking(parts, "save")
    finish_now(saving(path, metadata, parts))


def saving(
    path: str | os.PathLike[str], metadata: Mapping[str, Any] | None, parts: Mapping[str, Part]
) -> Steps[None]:
    _check_parts(parts)
    try:
        extra = json.loads(json.dumps({} if metadata is None else dict(metadata), default=_plain))
    except (TypeError, ValueError) as error:
        raise invalid("metadata", f"no JSON ({error})", "a dict that JSON can hold") from error
    described = {name: _longest_description(part) for name, part in parts.items()}
    tensors = {
        f"{name}.{key}": tensor
        for name, part in parts.items()
        for key, tensor in part._state.items()
        if key != SKIPPED
    }
    with replacing(os.fspath(path)) as [file]:
        writer = Writer(file, tensors, described, extra)
        # Every read is queued before any is waited for, so that the file is of one moment.
        writes = [tensor._fetch_into(writer.collector(name)) for name, tensor in tensors.items()]
        random_states = {n: p._get_random_state() for n, p in parts.items() if isinstance(p, Layer)}
        skips = {n: p._state[SKIPPED].fetch() for n, p in parts.items() if SKIPPED in p._state}
        for write in writes:  # noqa: UP028 (a future's result is sent back in)
            yield write
        for name, reply in random_states.items():
            described[name]["random_state"] = f"{(yield reply).random_state:016x}"
        for name, read in skips.items():
            described[name][SKIPPED] = counts = (yield read).tolist()
            if not any(counts):
                del described[name][SKIPPED]
        writer.finish(described)


def _longest_description(part: Part) -> dict[str, Any]:
    """With stand-ins for what the server has yet to tell."""
    description: dict[str, Any] = {"kind": part._kind, "arguments": part._arguments()}
    if isinstance(part, Layer):
        description["random_state"] = "0" * 16
    if SKIPPED in part._state:
        description[SKIPPED] = [-(2**63)] * part._state[SKIPPED].size
    return description


@reported_as("load")
def load(path: str | os.PathLike[str], **parts: Part) -> dict[str, Any]:
    """Restore the named parts, some or all, from a file of `save`, and return its metadata.

    Layers get their parameters and their place in the dropout sequence; optimisers get their
    state and their settings. Nothing changes unless everything fits.
    """
    _check_blocking(parts, "load")
    return finish_now(loading(path, parts))


def loading(path: str | os.PathLike[str], parts: Mapping[str, Part]) -> Steps[dict[str, Any]]:
    _check_parts(parts)
    with reading(path):
        described, metadata, arrays = read_parts(path, lambda name, _: name in parts)
        prepared = [_prepare(name, part, described, arrays) for name, part in parts.items()]
    links = {part._link for part in parts.values()}
    for link in links:
        yield from link.sync()  # An earlier failure would have the new state skipped.
    settings = [part._settings for part in parts.values()]
    commit([pair for staged, _ in prepared for pair in staged], [then for _, then in prepared])
    try:
        for link in links:
            yield from link.sync()
    except SeqwireError:
        for part, before in zip(parts.values(), settings, strict=True):
            part._settings = before
        raise
    return metadata


def _check_blocking(parts: Mapping[str, object], function: str) -> None:
    for name, part in parts.items():
        if isinstance(part, Part) and part._link.for_asyncio:
            expected = f"one of a blocking session; use `await aio.{function}(...)`"
            raise invalid(name, "in a session of seqwire.aio", expected)


def _check_parts(parts: Mapping[str, object]) -> None:
    for name, part in parts.items():
        if not isinstance(part, Part):
            raise invalid(name, f"a {type(part).__name__}", "a layer or an optimiser")
        if "." in name:
            raise invalid("a part's name", repr(name), "one without a dot")
        part._check_open()


def _plain(value: Any) -> Any:
    """Let NumPy's numbers and arrays into JSON."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


def _prepare(
    name: str, part: Part, described: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> tuple[Staged, Callable[[], None]]:
    """Check a part against the file. Return its new state, and what restores the rest."""
    if name not in described:
        raise invalid(name, "not in the file", f"one of its parts: {', '.join(described)}")
    saved = described[name]
    if saved["kind"] != part._kind:
        raise invalid(name, f"of kind {part._kind!r}", f"{saved['kind']!r}, as in the file")
    if isinstance(part, Optimizer):
        settings = part._saved_settings(name, saved["arguments"])
    else:
        wanted = vars(type(part._settings)(**saved["arguments"]))  # With defaults for any it lacks.
        for key, value in vars(part._settings).items():
            if key in _STRUCTURE and value != wanted[key]:
                raise invalid(f"{name}.{key}", repr(value), f"{wanted[key]!r}, as in the file")
        random_state = checks.integer("random_state", int(saved["random_state"], 16), 0, 2**64 - 1)
    prefix = f"{name}."
    state = {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
    if SKIPPED in saved:
        state[SKIPPED] = saved[SKIPPED]

    def restore() -> None:
        if isinstance(part, Layer):
            part._set_random_state(random_state)
        else:
            part._settings = settings

    return part._stage(state, prefix), restore
