def _pick_rows(s, dtype):
    rows = [s.rng.randint(-1, 9) for _ in range(min(s.size(), 9))]
    return {"x": s.reals([s.size(), s.size()], dtype), "rows": s.constant(rows, "int32")}


def _for_each(s, _):
    dtype, shapes = s.variant("float32", "float16"), [[s.size(), s.size()], [s.size()]]

    def tensors(written=False):
        return {"operands": [s.reals(shape, dtype, written) for shape in shapes]}

    out = tensors(written=True) if s.flag() else None
    return dict.fromkeys("cde") | {
        "function": s.variant("add_scaled", "lerp"),
        "a": out if out and s.flag() else tensors(),
        "b": tensors(),
        "numbers": {"operands": [s.reals(s.pick([], [2]), "float32")]},
        "unless": s.constant(s.flag(), "bool") if out and s.flag() else None,
        "out": out,
    }


EXAMPLES = {
    "pick_rows": _pick_rows,
    "for_each": _for_each,
    "norms": lambda s, _: {"order": s.variant(2, 1, 3, float("inf"))},
}
