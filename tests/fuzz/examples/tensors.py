def _linear(s, dtype):
    rows, inputs, outputs = (max(s.size(), 1) for _ in range(3))
    shapes = {"x": [rows, inputs], "weight": [outputs, inputs]}
    return {name: s.reals(shape, dtype) for name, shape in shapes.items()}, rows, outputs


def _linear_forward(s, dtype):
    factors, _, outputs = _linear(s, dtype)
    return factors | {"bias": s.reals([outputs], dtype), "dtype": s.variant("float32", "float16")}


def _linear_backward(s, dtype):
    factors, *shape = _linear(s, dtype)
    types = {f"{name}_dtype": s.variant("float32", None) for name in ("dx", "dweight", "dbias")}
    return factors | types | {"dy": s.reals(shape, dtype)}


EXAMPLES = {
    "linear": _linear_forward,
    "linear_backward": _linear_backward,
    "full": lambda s, dtype: {"shape": [2, size := s.size()], "value": s.reals([size], dtype)},
    "arange": lambda s, _: {
        "count": s.size(),
        "dtype": s.variant("float32", "int64"),
        "step": 2,
        "start": -1,
    },
    "matmul": lambda s, dtype: {"bias": s.reals([], dtype) if s.flag() else None},
}
