EXAMPLES = {
    "full": lambda s, dtype: {"shape": [2, size := s.size()], "value": s.reals([size], dtype)},
    "arange": lambda s, _: {
        "count": s.size(),
        "dtype": s.variant("float32", "int64"),
        "step": 2,
        "start": -1,
    },
    "matmul": lambda s, dtype: {"bias": s.reals([], dtype) if s.flag() else None},
}
