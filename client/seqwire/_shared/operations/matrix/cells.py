"""Single cells of a matrix, reached as the rows of a view that is one element wide."""

import numpy as np

from seqwire._shared.operations.matrix.members import added
from seqwire._shared.operations.matrix.selection import Indexes, Integers, gathering, scattering
from seqwire._shared.operations.parameters import Array
from seqwire._shared.operations.primitives import Formula, Primitives, Selection


def read(device: Primitives, formula: Formula, out: Array, t: Array, cells: Indexes) -> None:
    """out[k] = formula(out[k], t at cells[k]). The cells are pairs, or a column for each row."""
    if t.size:
        column, *steps = _as_column(device, t)
        device.mix(formula, out[:, None], column, cells.selection(device, _from_cells, *steps))


def add(device: Primitives, t: Array, cells: Indexes, weights: Array, alpha: float) -> None:
    """t at cells[k] += alpha * weights[k]. Repeated cells add up, and the column -1 skips."""
    if t.size:
        column, *steps = _as_column(device, t)
        selection = cells.selection(device, _to_cells, *steps)
        device.mix(added, column, weights[:, None], selection, alpha)


def _as_column(device: Primitives, t: Array) -> tuple[Array, int, int, int]:
    """All memory from t's lowest element to its highest, where t[0, 0] is, and t's strides."""
    item = t.itemsize
    down, across = (stride // item for stride in t.strides)
    row, col = (len(t) - 1) * (down < 0), (t.shape[1] - 1) * (across < 0)
    span = (len(t) - 1) * abs(down) + (t.shape[1] - 1) * abs(across) + 1
    column = device.restride(t[row:, col:], (span, 1), (item, item))
    return column, -row * down - col * across, down, across


def _offsets(cells: Integers, origin: int, down: int, across: int) -> Integers:
    rows, cols = cells.T if cells.ndim == 2 else (np.arange(len(cells)), cells)
    return np.where(cols < 0, -1, origin + rows * down + cols * across)


def _from_cells(device: Primitives, cells: Integers, *steps: int) -> Selection:
    return gathering(device, _offsets(cells, *steps))


def _to_cells(device: Primitives, cells: Integers, *steps: int) -> Selection:
    return scattering(device, _offsets(cells, *steps))
