"""The ways in which the same values can lie on the server."""

import numpy as np

LAYOUTS = ["dense", "pitched", "inner", "transposed", "stepped", "reversed"]

# Large enough to ruin a result that reads it, and out of range as an index.
BORDER = 777_777

# For each kind of view: how many elements an axis of n takes, and the slice that picks them.
AXES = {
    "inner": lambda n: (n + 2, slice(1, n + 1)),
    "transposed": lambda n: (n + 1, slice(1, n + 1)),
    "stepped": lambda n: (2 * n, slice(1, None, 2)),
    "reversed": lambda n: (n + 1, slice(n, 0, -1)),
}


class Placed:
    """`tensor` holds the values. In all layouts but the first two it is a view with a border."""

    def __init__(self, gpu, values, dtype, layout="inner"):
        self.values = values = np.asarray(values).astype(dtype)
        self._key, self._transposed = ..., layout == "transposed"
        if layout == "pitched" and values.ndim == 2 and values.dtype.kind == "f":
            self.tensor = self._whole = gpu.matrix(*values.shape, dtype).copy_from(values)
        elif layout not in AXES:
            self.tensor = self._whole = gpu.tensor(values)
        else:
            stored = values.T if self._transposed else values
            shape, self._key = zip(*map(AXES[layout], stored.shape), strict=True)
            self._before = np.full(shape, BORDER, dtype)
            self._before.reshape(-1)[::3] *= -1  # So that neither a floor nor a ceiling spares it.
            self._before[self._key] = stored
            self._whole = gpu.tensor(self._before)
            self.tensor = self._whole[self._key].T if self._transposed else self._whole[self._key]

    def fetch(self):
        """Start a read. Calling the result waits for it, checks the border and gives the values."""
        future = self._whole.fetch()

        def values():
            whole = future.result()
            inside = whole[self._key].copy()
            if self._key is not ...:
                whole[self._key] = self._before[self._key]
                assert whole.tobytes() == self._before.tobytes(), "the border has changed"
            return inside.T if self._transposed else inside

        return values

    def read(self):
        return self.fetch()()


def assert_unchanged(*placed):
    for each, values in [(each, each.fetch()) for each in placed]:
        assert values().tobytes() == each.values.tobytes(), "an operand has changed"
