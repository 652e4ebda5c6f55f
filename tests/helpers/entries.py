"""Operands for the table's entries, and their GPU definitions run in this process."""

import numpy as np
import torch

from helpers.compare import numpy_dtype
from seqwire._shared.checks import Described
from seqwire._shared.operations import TABLE
from seqwire_server.objects.tensors import Literal


def drawn(rng, shape, dtype):
    """Small values, of which some are equal in the narrower types."""
    values = rng.normal(0.5, 2, shape)
    values = values > 0 if dtype == "bool" else abs(values) if dtype == "uint8" else values
    return np.asarray(values, numpy_dtype(dtype))


def exact(array):
    """For an oracle in PyTorch: float64, or int64."""
    return torch.tensor(array.astype(np.int64 if array.dtype.kind in "biu" else np.float64))


def placed(gpu, array):
    """A dense tensor, and a view that is transposed and reversed and has gaps."""
    yield gpu.tensor(array, array.dtype.name)
    if array.ndim:
        yield gpu.tensor(array.T[::-1].repeat(2, 0), array.dtype.name)[::-2].T


def values_of(tensor):
    return np.asarray(tensor.astype("float64" if "float" in tensor.dtype else "int64"))


def run_as_on_a_gpu(device, name, **given):
    """With `device` for the primitives. Returns the results."""

    def each_array(convert, value):
        if isinstance(value, list):
            return [convert(each) for each in value]
        return convert(value) if isinstance(value, np.ndarray) else value

    operation = TABLE[name]
    given = operation.complete(given)
    _, made = operation.check(
        {n: each_array(lambda x: Described(x.shape, x.dtype.name), v) for n, v in given.items()}
    )
    for key, parameter in operation.parameters.items():
        if parameter.as_value:
            given[key] = each_array(lambda x: Literal(device, x, x.dtype.name), given[key])
    results = [np.empty(shape, numpy_dtype(dtype)) for shape, dtype in made]
    given |= dict(zip(operation.results, results, strict=True))
    (operation.cuda or operation.definition)(given | {"device": device})
    return results
