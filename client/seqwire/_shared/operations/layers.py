"""Passes of linear, embedding and dropout layers. The server's `objects/layers.py` runs them."""

from typing import Annotated, Any, NamedTuple

from seqwire._shared import checks
from seqwire._shared.checks import DTYPES, FLOATS, INTEGERS, Described, Typed
from seqwire._shared.operations.parameters import Flag, Floats, Parameter, Result, Scope
from seqwire._shared.operations.table import Made, operation
from seqwire._shared.settings.layers import EmbeddingSettings, LinearSettings

LAYER = "a linear, embedding or dropout layer"
RUN = f"a pass of {LAYER}"


class Pass(NamedTuple):
    """An embedding has no gradient for its input."""

    dx: Described | None
    y: Described


def _forward(layer: Any, x: Typed) -> list[Any]:
    settings, given = layer.settings, Described(x.shape, x.dtype)
    y, (shape, dtype) = given, given
    if type(settings) is LinearSettings:
        checks.has_dtype("x", given, settings.dtype)
        if shape[-1:] != (settings.in_features,):
            raise checks.invalid("x.shape", shape, f"in_features = {settings.in_features} last")
        y = Described((*shape[:-1], settings.out_features), dtype)
    elif type(settings) is EmbeddingSettings:
        checks.has_dtype("x", given, *INTEGERS)
        shape = checks.valid_shape("y.shape", (*shape, settings.embedding_dim))
        y = Described(shape, settings.dtype)
    else:
        checks.has_dtype("x", given, *FLOATS)
    return [y, Made(RUN, Pass(given if dtype in FLOATS else None, y))]


@operation(results={"y": Result(), "run": Result(noun=RUN)}, rule=_forward, staged=True)
def layer_forward(
    scope: Scope,
    layer: Annotated[Any, Parameter("object", noun=LAYER)],
    x: Annotated[Any, Parameter("operand", None, DTYPES)],
    training: Flag = False,
) -> Any:
    """Run a layer. `training` applies dropout, and keeps what the backward pass needs."""
    return layer.forward(scope, x, training)


def _backward(run: Any, dy: Typed) -> list[Described | None]:
    checks.matches("dy", dy, *run.settings.y)
    return [run.settings.dx]


@operation(results={"dx": Result()}, rule=_backward, staged=True)
def layer_backward(
    run: Annotated[Any, Parameter("object", noun=RUN)],
    dy: Floats,
    retain: Flag = False,
) -> Any:
    """Add to the layer's gradients, and give the one for x. An embedding gives none."""
    return run.backward(dy, retain)
