"""The equations of each cell, for the sequences that are alive at one frame.

`forward` gets the gates' input terms and recurrent terms, each [G, rows, H] with its bias. It
activates the gates and advances c in place, and returns the new h and the trace's extra.

`backward` gets the trace's entries and the gradient for the new h. It fills the gradients for the
two kinds of terms, takes dc one frame back in place, and returns the part of the gradient for the
old h that does not pass through the recurrent weights.
"""

import numpy as np

from seqwire_server.backends.interface import Array


def _sigmoid(x: Array) -> None:
    """In place. NumPy's tanh is quicker than its exp and a division, and cannot overflow."""
    x *= 0.5
    np.tanh(x, out=x)
    x *= 0.5
    x += 0.5


class Lstm:
    """c = f * c + i * g;  h = o * tanh(c)"""

    def forward(self, gates: Array, recurrent: Array, h: Array, c: Array) -> tuple[Array, Array]:
        gates += recurrent
        i, f, g, o = gates
        _sigmoid(gates[:2])
        np.tanh(g, out=g)
        _sigmoid(o)
        before = c.copy()
        c *= f
        c += i * g
        return o * np.tanh(c), before

    def backward(
        self, gates: Array, h: Array, extra: Array, dh: Array, dc: Array, ih: Array, hh: Array
    ) -> Array:
        i, f, g, o = gates
        kept, added = f * extra, i * g
        tanh_c = np.tanh(kept + added)
        through_o = dh * o
        dc += through_o * (1 - tanh_c * tanh_c)
        np.multiply(dc * added, 1 - i, out=ih[0])
        np.multiply(dc * kept, 1 - f, out=ih[1])
        np.multiply(dc, i - added * g, out=ih[2])
        np.multiply(through_o * tanh_c, 1 - o, out=ih[3])
        dc *= f
        return None


class Gru:
    """n = tanh(input term + r * recurrent term);  h = (1 - z) * n + z * h"""

    def forward(self, gates: Array, recurrent: Array, h: Array, c: Array) -> tuple[Array, Array]:
        gates[:2] += recurrent[:2]
        _sigmoid(gates[:2])
        r, z, n = gates
        n += r * recurrent[2]
        np.tanh(n, out=n)
        return n + z * (h - n), recurrent[2]

    def backward(
        self, gates: Array, h: Array, extra: Array, dh: Array, dc: Array, ih: Array, hh: Array
    ) -> Array:
        r, z, n = gates
        kept = dh * z
        ih[2] = new = (dh - kept) * (1 - n * n)
        hh[2] = reset = new * r
        ih[1] = hh[1] = kept * (h - n) * (1 - z)
        ih[0] = hh[0] = reset * extra * (1 - r)
        return kept


class Plain:
    """h = tanh or relu of the sum of the two terms"""

    def __init__(self, relu: bool) -> None:
        self._relu = relu

    def forward(self, gates: Array, recurrent: Array, h: Array, c: Array) -> tuple[Array, Array]:
        total = gates + recurrent
        gates[...] = np.maximum(total, 0) if self._relu else np.tanh(total)
        return gates[0], None

    def backward(
        self, gates: Array, h: Array, extra: Array, dh: Array, dc: Array, ih: Array, hh: Array
    ) -> Array:
        ih[...] = np.where(gates <= 0, 0, dh) if self._relu else dh * (1 - gates * gates)
        return None


CELLS: dict[str, Lstm | Gru | Plain] = {
    "lstm": Lstm(),
    "gru": Gru(),
    "tanh": Plain(relu=False),
    "relu": Plain(relu=True),
}
