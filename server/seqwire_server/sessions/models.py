"""Reading the models to serve, from files that `seqwire.save` wrote."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqwire._shared import checks
from seqwire._shared.checkpoint_file import read_parts, reading
from seqwire._shared.checks import invalid
from seqwire._shared.settings.layers import LinearSettings
from seqwire._shared.settings.rnn import RnnSettings
from seqwire.errors import SeqwireError
from seqwire_server.backends.recognizer import Network

_FOR_TRAINING = ("adam", "sgd", "dropout")


def read_network(path: Path) -> Network:
    try:
        with reading(path):
            return _read(path)
    except OSError as error:
        raise invalid(str(path), f"unreadable ({error})", "a file from seqwire.save") from error
    except SeqwireError as error:
        error.operation = "" if error.argument == str(path) else str(path)
        raise


def _read(path: Path) -> Network:
    described, metadata, arrays = read_parts(path, lambda _, it: it["kind"] not in _FOR_TRAINING)
    layers = [
        (it["kind"], name) for name, it in described.items() if it["kind"] not in _FOR_TRAINING
    ]
    if sorted(kind for kind, _ in layers) != ["linear", "rnn"]:
        found = ", ".join(f"{name} ({kind})" for kind, name in layers) or "nothing"
        raise invalid("the model", f"made of {found}", "one Rnn and one Linear")
    (_, head_name), (_, rnn_name) = sorted(layers)
    rnn = RnnSettings(**described[rnn_name]["arguments"])
    head = LinearSettings(**described[head_name]["arguments"])
    if rnn.bidirectional:
        raise invalid(rnn_name, "bidirectional", "one direction, since a stream has no future yet")
    if head.in_features != rnn.output_size:
        expected = f"{rnn.output_size}, which {rnn_name} gives"
        raise invalid(f"{head_name}.in_features", head.in_features, expected)

    # The weights of a 16-bit model are float32, and a state that was rounded to 16 bits after
    # each chunk would make results depend on the chunking.
    dtype = checks.sum_dtype(rnn.dtype)
    rnn, head = replace(rnn, dtype=dtype, dropout=0.0), replace(head, dtype=dtype)
    return Network(
        rnn,
        _weights(rnn_name, rnn, arrays),
        head,
        _weights(head_name, head, arrays),
        checks.integer('metadata["blank"]', metadata.get("blank", 0), 0, head.out_features - 1),
    )


def _weights(
    part: str, settings: RnnSettings | LinearSettings, arrays: Mapping[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    weights = {}
    for key, shape in settings.parameter_shapes().items():
        if (array := arrays.get(name := f"{part}.{key}")) is None:
            raise invalid(name, "missing", "every parameter")
        if array.shape != shape:
            raise invalid(f"{name}.shape", array.shape, str(shape))
        if not np.isfinite(array).all():
            raise invalid(name, "not finite", "finite weights")
        weights[key] = array.astype(settings.dtype)
    return weights
