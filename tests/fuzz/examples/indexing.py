def _key(s):
    return s.integers([], 0, 2**31 - 1)


def _by_lists(s, dtype, name):
    shape, count = [s.size(), s.size(1), s.size(1), 2], s.size()
    indexes = [s.integers([count], 0, shape[1] - 1), s.integers([2, 1], 0, shape[2] - 1)]
    given = {name: s.reals(shape, dtype, written=True), "indexes": {"operands": indexes}, "axis": 1}
    return given | {"values": s.reals(s.pick([], [count, 2]), dtype)}


def _by_elements(s, dtype, name):
    shape, own = [rows := s.size(), s.size(1)], [rows, s.size()]
    given = {name: s.reals(shape, dtype, written=True), "index": s.integers(own, 0, shape[1] - 1)}
    return given | {"axis": -1, "values": s.reals(s.pick([], own), dtype)}


EXAMPLES = {
    "take": lambda s, dtype: _by_lists(s, dtype, "x"),
    "put": lambda s, dtype: _by_lists(s, dtype, "target"),
    "gather": lambda s, dtype: _by_elements(s, dtype, "x"),
    "scatter": lambda s, dtype: _by_elements(s, dtype, "target"),
    "nonzero": lambda s, _: {"count": s.size()},
    "require": lambda s, _: {
        "condition": s.constant([True, True], "bool", written=True),
        "expected": "no fault",
    },
    "scan": lambda s, dtype: {"combine": s.pick("sum", "max", *["logsumexp"] * ("float" in dtype))},
    "sort": lambda s, _: {"count": s.pick(None, 1)},
    "random": lambda s, _: {
        "shape": [s.size(), 2],
        "key": _key(s),
        "dtype": s.variant("float32", "float64"),
    },
    "dropout": lambda s, _: {"key": _key(s), "p": s.pick(0, 0.5, 1)},
}
