import numpy as np


def _convolution(s, dtype, name):
    batch, groups, inputs, outputs = s.size(), s.pick(1, 2), s.size(), s.size()
    counts, taps = [s.size(1) for _ in range(s.pick(1, 2))], s.pick(1, 3)
    size, window = [2 * (count - 1) + taps for count in counts], [taps] * len(counts)
    x, y = [batch, groups * inputs, *size], [batch, groups * outputs, *counts]
    given = {"stride": [2], "padding": None, "dilation": [1], "groups": groups}
    if name == "convolution_weight_backward":
        return given | {"dy": s.reals(y, dtype), "x": s.reals(x, dtype), "window": window}
    x, y = (x, y) if name == "convolution" else (y, x)
    weight = s.reals([groups * outputs, inputs, *window], dtype)
    bias = s.reals(y[1:2], dtype) if s.flag() else None
    return given | {"x": s.reals(x, dtype), "weight": weight, "bias": bias}


def _pooling(s, dtype):
    """With this padding, there are as many windows as elements."""
    size = [s.size(1) for _ in range(s.pick(1, 2))]
    shape, window = [s.size(), *size], [3] * len(size)
    given = {"size": size, "window": window, "stride": [1], "padding": [1], "dilation": [1]}
    indexes = s.operand(shape, "int64", np.arange)
    return given | dict.fromkeys(["x", "dy"], s.reals(shape, dtype)) | {"indexes": indexes}


def _fold(s, dtype):
    taps, count = s.size(1), s.size(1)
    given = {"size": [2 * (count - 1) + taps], "stride": [2], "dilation": [1]}
    return given | {"x": s.reals([s.size(), taps, count], dtype)}


def _resampling(s, dtype):
    mode = s.pick("nearest", "nearest_exact", "linear", "cubic", "area")
    given = {"size": s.size(1), "axis": -1, "mode": mode, "scale": None if mode == "area" else 1.5}
    given |= {n: mode in ("linear", "cubic") and s.flag() for n in ("align_corners", "antialias")}
    return given | dict.fromkeys(["x", "dy"], s.reals([s.size(), s.size(1)], dtype))


def _normalization(s, dtype):
    shape, wide = [s.size(), s.size(), s.size()], "float64" if dtype == "float64" else "float32"
    statistics = s.reals([1, shape[1], 1], wide)
    optional = ["weight", "bias", "mean", "fixed_mean", "fixed_variance"]
    given = {name: statistics if s.flag() else None for name in optional}
    given |= dict.fromkeys(["x", "dy"], s.reals(shape, dtype))
    return given | {"axes": [0, 2], "scale": statistics}


def _attention(s, dtype):
    batch, heads, queries, keys, features = s.pick(1, 2), s.pick(1, 2), s.size(), s.size(), s.size()
    rows, has_mask = [batch, 2, queries], s.flag()
    return {
        **dict.fromkeys(["q", "dy"], s.reals([*rows, features], dtype)),
        **dict.fromkeys(["k", "v"], s.reals([batch, heads, keys, features], dtype)),
        "log_sum_exp": s.reals(rows, "float64" if dtype == "float64" else "float32"),
        "mask": s.reals([queries, keys], dtype) if has_mask else None,
        "mask_gradient": has_mask and s.flag(),
        "dropout": s.pick(0, 0.5),
        "key": s.integers([], 0, 99),
    }


def _likelihood(s, dtype):
    batch, classes, reduction = s.size(), s.size(1), s.pick("none", "mean", "sum")
    return {
        "x": s.reals([batch, classes], dtype),
        "dy": s.reals([batch] * (reduction == "none"), dtype),
        "target": s.integers([batch], 0, classes - 1),
        "weight": s.reals([classes], dtype) if s.flag() else None,
        "classes": classes,
        "reduction": reduction,
    }


EXAMPLES = {
    name: lambda s, dtype, name=name: _convolution(s, dtype, name)
    for name in ("convolution", "convolution_transposed", "convolution_weight_backward")
}
EXAMPLES["fold"] = _fold
for _name, _example in [
    ("max_pool", _pooling),
    ("average_pool", _pooling),
    ("resample", _resampling),
    ("normalize", _normalization),
    ("attention", _attention),
    ("nll_loss", _likelihood),
]:
    EXAMPLES[_name] = EXAMPLES[f"{_name}_backward"] = _example
