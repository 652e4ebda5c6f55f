"""The passes of recurrent layers. The server's `objects/layers.py` runs them."""

from typing import Annotated, Any, NamedTuple

from seqwire._shared import checks
from seqwire._shared.checks import INTEGERS, Described, Shape, Typed, invalid
from seqwire._shared.operations.parameters import (
    Flag,
    Integer,
    OptionalCounts,
    Parameter,
    Result,
    Scope,
)
from seqwire._shared.operations.table import Made, operation
from seqwire._shared.settings.rnn import RnnSettings

LAYER = "a recurrent layer"
RUN = f"a pass of {LAYER}"
MAX_BATCH_FRAMES = 2**30  # Frames times sequences.

Activations = Annotated[Any, Parameter("tensor", None, checks.FLOATS, own_type=True)]


class Pass(NamedTuple):
    """The tensors of one pass, with their padding. Only an LSTM has c."""

    x: Described
    y: Described
    h: Described
    c: Described | None


def describe_pass(settings: RnnSettings, x: Typed, lengths: Typed | None) -> Pass:
    checks.has_dtype("x", x, settings.dtype)
    frames, batch = checks.frames_and_batch(x, settings.batch_first, "input_size")
    if (shape := x.shape)[2] != settings.input_size:
        raise invalid("x.shape", x.shape, f"input_size = {settings.input_size} last")
    if frames * batch > MAX_BATCH_FRAMES:
        raise invalid("x.shape", x.shape, "at most 2**30 frames in the whole batch")
    if lengths is not None:
        checks.matches("lengths", lengths, (batch,), *INTEGERS)
    directions, size, dtype = settings.directions, settings.output_size, settings.dtype
    states = settings.num_layers * directions
    h = Described((states, batch, size), dtype)
    c = Described((states, batch, settings.hidden_size), dtype) if settings.proj_size else h
    y = Described((*shape[:2], directions * size), dtype)
    return Pass(Described(shape, dtype), y, h, c if settings.cell == "lstm" else None)


def _padded(settings: RnnSettings, rows: Typed, lengths: Typed | None, frames: int) -> Typed:
    """What x would be with its padding, where it comes without."""
    if len(rows.shape) != 2 or rows.shape[1] != settings.input_size:
        expected = f"two axes, with input_size = {settings.input_size} last, beside packed_frames"
        raise invalid("x.shape", rows.shape, expected)
    if lengths is None or len(lengths.shape) != 1:
        got = "missing" if lengths is None else f"of shape {lengths.shape}"
        raise invalid("lengths", got, "one for each sequence, beside packed_frames")
    axes: Shape = checks.integer("packed_frames", frames, 0), lengths.shape[0]
    shape = (*(axes[::-1] if settings.batch_first else axes), settings.input_size)
    return Described(checks.valid_shape("x.shape", shape), rows.dtype)


def _check_state(name: str, given: Typed | None, expected: Described | None) -> None:
    if given is not None:
        if expected is None:
            raise invalid(name, "given", "none, since this cell has only h")
        checks.matches(name, given, *expected)


def _forward(
    layer: Any, x: Typed, lengths: Typed | None, h: Any, c: Any, packed_frames: int | None
) -> list[Any]:
    if packed_frames is not None:
        x = _padded(layer.settings, x, lengths, packed_frames)
    run = describe_pass(layer.settings, x, lengths)
    _check_state("h", h, run.h)
    _check_state("c", c, run.c)
    return [run.y, run.h, run.c, Made(RUN, run)]


@operation(
    results={"y": Result(), "h": Result(), "c": Result(), "run": Result(noun=RUN)},
    rule=_forward,
    staged=True,
)
def rnn_forward(
    scope: Scope,
    layer: Annotated[Any, Parameter("object", noun=LAYER)],
    x: Activations,
    lengths: OptionalCounts = None,
    h: Activations = None,
    c: Activations = None,
    training: Flag = False,
    packed_frames: Integer = None,
) -> Any:
    """Run a batch of sequences, as RnnForward in the protocol describes. Only an LSTM gives c."""
    if packed_frames is None:
        frames, batch = checks.frames_and_batch(x, layer.settings.batch_first, "input_size")
    else:
        frames, batch = packed_frames, 0
    counts = checks.frame_counts("lengths", lengths, frames, batch)
    if packed_frames is not None and sum(counts.tolist()) != x.shape[0]:
        raise invalid("x.shape", x.shape, f"{counts.sum()} rows, the sum of the lengths")
    return layer.forward(scope, x, frames, counts, h, c, training)


def _backward(run: Any, dy: Typed, dh: Any, dc: Any) -> list[Described | None]:
    x, y, h, c = run.settings
    checks.matches("dy", dy, *y)
    _check_state("dh", dh, h)
    _check_state("dc", dc, c)
    return [x, h, c]


@operation(results={"dx": Result(), "dh": Result(), "dc": Result()}, rule=_backward, staged=True)
def rnn_backward(
    scope: Scope,
    run: Annotated[Any, Parameter("object", noun=RUN)],
    dy: Activations,
    dh: Activations = None,
    dc: Activations = None,
    retain: Flag = False,
    restored: Flag = False,
) -> Any:
    """Add to the layer's gradients, and give those for x and the initial states.

    The weights may not have been written to since the forward pass, unless `restored` says that
    they have that pass's values again.
    """
    return run.backward(scope, dy, dh, dc, retain, restored)
