"""A sequence of commands in the making, and the tensors that it names."""

import itertools
import math
import random

import numpy as np

from seqwire._shared import typed_commands
from seqwire._shared.layout import Layout
from seqwire._shared.wire import DTYPES
from seqwire.v1.compute_pb2 import Command
from seqwire_server.backends import NUMPY_DTYPES

SIZES = (1, 2, 2, 3, 4, 5, 8, 33)
# Beside an axis of size 0, the long ones cost no memory, and so pass every quota.
EXTREME_SIZES = (0, 0, 0, 0, 0, 130, 2**24, 2**30, 2**31 - 1, 2**31, 2**40)
MAX_DRAWN = 40_000  # Elements. A larger operand is one element, repeated.


class Script:
    """
    Attributes:
        small: keep to few types, layouts and settings, since a GPU compiles a kernel for each.
        extreme: draw some sizes, which stay consistent, from the edges of what can be said.
    """

    def __init__(self, rng: random.Random, small=False, extreme=False):
        self.rng, self.small, self.extreme = rng, small, extreme
        self.commands = []
        self.program = None  # If set, `run` records there.
        self._handles = itertools.count(1)
        self._values = np.random.default_rng(rng.getrandbits(64))

    def pick(self, *options):
        return self.rng.choice(options)

    def variant(self, *options):
        """As `pick`, for a choice that takes another kernel."""
        return options[0] if self.small else self.pick(*options)

    def flag(self):
        return self.pick(False, True)

    def size(self, least=0):
        sizes = EXTREME_SIZES if self.extreme and self.rng.random() < 0.6 else SIZES
        return max(least, self.rng.choice(sizes))

    def handle(self):
        return next(self._handles)

    def results(self, *names):
        return {name: self.handle() for name in names}

    def add(self, **command):
        self.commands.append(Command(**command))

    def run(self, **command):
        """Add a call, at random as a `Call` or as the typed command for it."""
        [name], command = command, Command(**command)
        call = typed_commands.to_call(name, getattr(command, name))
        if self.flag() or not typed_commands.has_command(call):
            command = Command(call=call)
        elif name == "call":
            command = typed_commands.from_call(call)
        record = Command(record={"program": self.program, "command": command})
        self.commands.append(record if self.program else command)

    def read(self, handle):
        if not self.program:
            self.add(read={"source": {"handle": handle}})

    def reals(self, shape, dtype, written=False):
        return self.operand(shape, dtype, lambda n: self._values.uniform(0.1, 1, n), written)

    def integers(self, shape, low, high):
        """From `low` to `high`, both included."""
        high = max(low, min(high, 2**31 - 1))
        dtype = self.variant("int32", "int64")
        return self.operand(shape, dtype, lambda n: self._values.integers(low, high + 1, n))

    def constant(self, values, dtype, written=False):
        values = np.asarray(values)
        return self.operand(values.shape, dtype, lambda n: np.resize(values, n), written)

    def operand(self, shape, dtype, draw, written=False):
        """`draw(n)` gives n elements. They travel as a literal, a tensor, or a view of one."""
        shape = tuple(min(size, 2**62) for size in shape)
        if (size := math.prod(shape)) > MAX_DRAWN:
            view = {"shape": shape, "strides": [0] * len(shape)}
            return {"handle": self.upload(draw(1), dtype), "view": view}
        if size == 0:
            self.add(zeros={"result": (handle := self.handle()), **_declared(shape, dtype)})
            return {"handle": handle}
        values = draw(size).reshape(shape)
        way = self.pick("whole", "whole", "whole" if written else "literal", "view")
        if way == "literal":
            return {"literal": {**_declared(shape, dtype), "data": _data(values, dtype)}}
        if way == "whole" or not shape:
            return {"handle": self.upload(values, dtype)}
        transposed, step = self.variant(False, True), self.variant(1, -1)
        stored = (values.T if transposed else values)[::step]
        whole = np.concatenate([stored[:1], stored])
        layout = Layout.dense(whole.shape).select(slice(1, None)).select(slice(None, None, step))
        layout = layout.permute(reversed(range(len(shape)))) if transposed else layout
        return {"handle": self.upload(whole, dtype), "view": layout._asdict()}

    def upload(self, values, dtype):
        handle, data = self.handle(), _data(values, dtype)
        cut = self.rng.randrange(len(data)) if self.rng.random() < 0.1 else len(data)
        self.add(upload={"result": handle, **_declared(values.shape, dtype), "data": data[:cut]})
        if cut < len(data):
            self.add(upload_chunk={"handle": handle, "offset_bytes": cut, "data": data[cut:]})
        return handle


def _declared(shape, dtype):
    return {"shape": shape, "dtype": DTYPES.number(dtype)}


def _data(values, dtype):
    return values.astype(NUMPY_DTYPES[dtype]).tobytes()
