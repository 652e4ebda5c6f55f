def _lengths(s):
    frames = s.size()
    lengths = [min(s.rng.randint(0, frames), 9) for _ in range(min(s.size(), 9))]
    return frames, lengths


def _pack(s, dtype):
    frames, lengths = _lengths(s)
    x = s.reals([frames, len(lengths), s.size()], dtype)
    return {"x": x, "lengths": s.constant(lengths, "int64"), "rows": sum(lengths)}


def _pad(s, dtype):
    frames, lengths = _lengths(s)
    return {
        "x": s.reals([sum(lengths), s.size()], dtype),
        "lengths": s.constant(lengths, "int64"),
        "frames": frames,
        "value": s.reals([], dtype) if s.flag() else None,
    }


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
    "pack_sequences": _pack,
    "pad_sequences": _pad,
    "for_each": _for_each,
    "norms": lambda s, _: {"order": s.variant(2, 1, 3, float("inf"))},
}
