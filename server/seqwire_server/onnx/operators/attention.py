"""Attention and RotaryEmbedding, written out. A later pass fuses attention in any such form."""

import math

from seqwire._shared import checks
from seqwire_server.onnx.operators.products import matmul
from seqwire_server.onnx.operators.shapes import repeated
from seqwire_server.onnx.operators.table import operator
from seqwire_server.onnx.values import (
    Value,
    apply,
    arange,
    call,
    cast,
    concatenate,
    literal,
    padded,
    permute,
    reshape,
    sliced,
    transposed,
    where,
)


def _by_head(x: Value, heads: int) -> Value:
    """[batch, heads, positions, features], from that or [batch, positions, all features]."""
    if x.ndim == 4:
        return x
    return permute(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def _like(given: Value, y: Value) -> Value:
    if given.ndim == 4:
        return y
    return reshape(permute(y, (0, 2, 1, 3)), (*given.shape[:2], y.shape[1] * y.shape[3]))


@operator("Attention")
def _attention(
    queries: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_counts: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> list[Value]:
    q, k, v = _by_head(queries, q_num_heads), _by_head(k, kv_num_heads), _by_head(v, kv_num_heads)
    places = arange(q.shape[2], 1)  # Of the queries, among the keys.
    if past_key and past_value:
        k, v = concatenate([past_key, k], 2), concatenate([past_value, v], 2)
        places += past_key.shape[2]
    keys, hidden = arange(count := k.shape[2]), []
    if key_counts:
        places += (ends := reshape(key_counts, (-1, 1, 1, 1))) - q.shape[2]
        hidden.append(keys > ends - 1)
    if is_causal or right_window_size >= 0:
        hidden.append(keys > places + (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        hidden.append(keys < places - left_window_size)
    if mask and mask.dtype == "bool":
        mask = where(mask, literal(0, q.dtype), -math.inf)
    mask = mask and padded(cast(mask, q.dtype), mask.ndim - 1, 0, count - mask.shape[-1], -math.inf)
    for each in hidden:
        mask = where(each, -math.inf, mask or literal(0, q.dtype))

    shared, values = (repeated(each, 1, q.shape[1] // k.shape[1], each=True) for each in (k, v))
    scores = matmul(q, transposed(shared)) * (q.shape[3] ** -0.5 if scale is None else scale)
    capped = apply("tanh", scores / softcap) * softcap if softcap else scores
    masked = capped + mask if mask else capped
    [weights] = call("softmax", x=masked, axis=3)
    weights = where(apply("not_equal", weights, weights), 0, weights)  # A row may have no key.
    shown = checks.integer("qk_matmul_output_mode", qk_matmul_output_mode, 0, 3)
    y = _like(queries, matmul(cast(weights, values.dtype), values))
    return [cast(y, q.dtype), k, v, (scores, capped, masked, weights)[shown]]


@operator("RotaryEmbedding")
def _rotary_embedding(
    given: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    x = _by_head(given, num_heads)
    width = rotary_embedding_dim or x.shape[3]
    if positions:
        cos, sin = (call("take", x=each, indexes=[positions])[0] for each in (cos, sin))
    cos, sin = (reshape(each, (each.shape[0], 1, *each.shape[1:])) for each in (cos, sin))
    if interleaved:
        a, b = sliced(x, 3, 0, width, 2), sliced(x, 3, 1, width, 2)
    else:
        a, b = sliced(x, 3, 0, width // 2), sliced(x, 3, width // 2, width)
    halves = [a * cos - b * sin, a * sin + b * cos]
    if interleaved:
        pairs = concatenate([reshape(each, (*each.shape, 1)) for each in halves], 4)
        halves = [reshape(pairs, (*x.shape[:3], width))]
    return _like(given, concatenate([*halves, sliced(x, 3, width, None)], 3))
