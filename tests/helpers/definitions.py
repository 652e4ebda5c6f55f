"""Calling entries of the table, on a server or in this process, and holding them to PyTorch."""

from types import SimpleNamespace

import numpy as np
import torch
from numpy.lib.array_utils import byte_bounds

from helpers.compare import TOLERANCE, assert_close, numpy_dtype
from seqwire._shared.checks import Described
from seqwire._shared.operations import TABLE
from seqwire._shared.operations.parameters import ATTRIBUTES
from seqwire_server.backends.cpu.primitives import CpuPrimitives


class Bounded(CpuPrimitives):
    """No view may reach beyond the array that it is made from."""

    def restride(self, array, shape, strides):
        view = super().restride(array, shape, strides)
        (low, high), (first, last) = byte_bounds(array), byte_bounds(view)
        assert low <= first <= last <= high
        return view


class Local:
    """Stands in for a session's `ops`, on NumPy arrays. Results start as rubbish."""

    def __init__(self, device=None):
        """With a device, operations run as on a GPU."""
        self.ops, self._device, self._is_gpu = self, device or Bounded(), device is not None

    def tensor(self, values, dtype):
        return np.ascontiguousarray(values, numpy_dtype(dtype)).reshape(np.shape(values))

    def __getattr__(self, name):
        return lambda *given, **options: self._call(TABLE[name], given, options)

    def _call(self, operation, given, options):
        given = dict(zip(operation.parameters, given, strict=False), **options)
        given, described = {n: x for n, x in given.items() if x is not None}, {}
        for name, value in given.items():
            if (parameter := operation.parameters[name]).kind in ATTRIBUTES:
                given[name] = parameter.attribute(name, value)
                continue
            given[name] = array = np.asarray(value)
            described[name] = Described(array.shape, array.dtype.name)
            if parameter.as_value:
                given[name] = SimpleNamespace(host=array.copy, array=array)
        given = operation.complete(given)
        _, made = operation.check(given | described)
        assert operation.scratch(given | described) >= 0
        results = [each and np.full(each.shape, 77, numpy_dtype(each.dtype)) for each in made]
        named = dict(zip(operation.results, results, strict=True))
        with np.errstate(all="ignore"):
            hook = (self._is_gpu and operation.cuda) or operation.definition
            hook(given | named | {"device": self._device})
        return results[0] if len(results) == 1 else tuple(results)


class Operands:
    """Draws operands of one type, each as a tensor of the session and as PyTorch's in float64."""

    def __init__(self, session, rng, dtype="float64", strided=False):
        self.session, self.rng, self.dtype, self.strided = session, rng, dtype, strided

    def draw(self, *shape, dtype=None, mean=0):
        dtype = dtype or self.dtype
        values = np.asarray(self.rng.normal(mean, 1, shape), numpy_dtype(dtype))
        return self.place(values), torch.tensor(values.astype(np.float64), requires_grad=True)

    def place(self, values):
        """If `strided`, as a view that is transposed and reversed and has gaps."""
        if not (self.strided and values.ndim):
            return self.session.tensor(values, values.dtype.name)
        return self.session.tensor(values.T[::-1].repeat(2, 0), values.dtype.name)[::-2].T

    def assert_close(self, found, expected, dtype=None):
        dtype = dtype or self.dtype
        assert str(found.dtype) == dtype
        assert_close(found, expected.detach(), TOLERANCE[dtype])


# Types with whether the operands are strided.
FORMS = [("float64", True), ("float32", False), ("float16", False), ("bfloat16", True)]
