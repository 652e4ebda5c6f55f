"""Saving and loading layers and optimisers. docs/checkpoints.md describes the format."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from seqwire._drafts import replacing
from seqwire._layer import Layer
from seqwire._link.waiting import Steps, finish_now
from seqwire._part import Part
from seqwire._rules import checks
from seqwire._rules.checks import invalid, operation
from seqwire._tensor import read_all
from seqwire.errors import SeqwireError

FORMAT_VERSION = 1

# The settings that give a layer's parameters their meaning. The others, such as dropout and
# precision, are the loading program's to choose.
_STRUCTURE = (
    *("cell", "input_size", "hidden_size", "num_layers", "bidirectional", "bias", "proj_size"),
    *("in_features", "out_features", "num_embeddings", "embedding_dim"),
)


@operation("save")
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
        extra = json.dumps({} if metadata is None else dict(metadata), default=_plain)
    except (TypeError, ValueError) as error:
        raise invalid("metadata", f"no JSON ({error})", "a dict that JSON can hold") from error
    # Every read is queued before any is waited for, so that the file is of one moment.
    tensors = {
        f"{name}.{key}": each for name, part in parts.items() for key, each in part._state.items()
    }
    described = {
        name: {"kind": part._kind, "arguments": vars(part._settings)}
        for name, part in parts.items()
    }
    states = {
        name: part._get_random_state() for name, part in parts.items() if isinstance(part, Layer)
    }
    arrays = dict(zip(tensors, (yield from read_all(tensors.values())), strict=True))
    for name, state in states.items():
        described[name]["random_state"] = f"{(yield state).random_state:016x}"
    header = {
        "seqwire.format_version": str(FORMAT_VERSION),
        "seqwire.parts": json.dumps(described),
        "seqwire.metadata": extra,
    }
    _replace(Path(path), safetensors.numpy.save(arrays, header))


@operation("load")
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
        restores = [_prepare(name, part, described, arrays) for name, part in parts.items()]
    for link in {part._link for part in parts.values()}:
        yield from link.sync()  # The server has the new state, so nothing can fail from here on.
    for restore in restores:
        restore()
    return metadata


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Blame the file for whatever in it is missing or malformed."""
    try:
        yield
    except SeqwireError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise invalid(str(path), f"damaged ({error!r})", "a file from seqwire.save") from error


def read_parts(
    path: str | os.PathLike[str], wanted: Callable[[str, Any], bool]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, NDArray[Any]]]:
    """Each part's description, the metadata, and the arrays of those parts that are wanted, by
    their name and description."""
    with safetensors.safe_open(path, "np") as file:
        described, metadata = _read_header(path, file.metadata() or {})
        parts = {name for name, description in described.items() if wanted(name, description)}
        names = [name for name in file.keys() if name.partition(".")[0] in parts]  # noqa: SIM118
        return described, metadata, {name: file.get_tensor(name) for name in names}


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


def _replace(path: Path, data: bytes) -> None:
    try:
        with replacing(str(path)) as [file]:
            file.write(data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path.resolve())) from error


def _read_header(path: object, header: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    if "seqwire.format_version" not in header:
        expected = "a file from seqwire.save; give other weights to load_state_dict"
        raise invalid(str(path), "a plain safetensors file", expected)
    version = int(header["seqwire.format_version"])
    if version != FORMAT_VERSION:
        expected = f"version {FORMAT_VERSION}; a newer seqwire may read it"
        raise checks.unsupported(str(path), f"of format version {version}", expected)
    return dict(json.loads(header["seqwire.parts"])), dict(json.loads(header["seqwire.metadata"]))


def _prepare(
    name: str, part: Part, described: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> Callable[[], None]:
    """Check a part against the file and upload its state. Return what puts that in place."""
    if name not in described:
        raise invalid(name, "not in the file", f"one of its parts: {', '.join(described)}")
    saved = described[name]
    if saved["kind"] != part._kind:
        raise invalid(name, f"of kind {part._kind!r}", f"{saved['kind']!r}, as in the file")
    settings = type(part._settings)(**saved["arguments"])  # Those that it lacks get their defaults.
    for key, value in vars(part._settings).items():
        if key in _STRUCTURE and value != (wanted := getattr(settings, key)):
            raise invalid(f"{name}.{key}", repr(value), f"{wanted!r}, as in the file")
    if isinstance(part, Layer):
        random_state = checks.integer("random_state", int(saved["random_state"], 16), 0, 2**64 - 1)
    prefix = f"{name}."
    state = {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
    staged = part._stage(state, prefix)

    def restore() -> None:
        part._commit(staged)
        if isinstance(part, Layer):
            part._set_random_state(random_state)
        else:
            part._settings = settings

    return restore
