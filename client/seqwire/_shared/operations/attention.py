"""Scaled dot-product attention. The scores exist only in pieces, each of whole rows.

Queries are [batch, heads, queries, features]. Keys and values may have fewer heads, each of which
then serves so many neighbouring heads of the queries. A mask broadcasts to the scores: a boolean
one says which keys to attend to, and a floating one is added. A row with no key left gives zeros.
With `swapped`, y and the gradients for q, k and v are [batch, length, heads, features].
"""

import math
from typing import Annotated, Any, TypeAlias

import numpy as np

from seqwire._shared import checks
from seqwire._shared.checks import FLOATS, Described, Shape, invalid
from seqwire._shared.operations import attention_fused as fused
from seqwire._shared.operations import attention_on_cuda as on_cuda
from seqwire._shared.operations.parameters import Array, Flag, Parameter, Real, Result, floats
from seqwire._shared.operations.pieces import (
    piece_size,
    pieces,
    products,
    wide_bytes,
    wide_type,
    widened,
)
from seqwire._shared.operations.primitives import NOISE_STEP, Noise, Primitives
from seqwire._shared.operations.random import Key, kept_scale
from seqwire._shared.operations.table import TABLE, Arguments, Hook, operation

Queries: TypeAlias = Annotated[Array, floats("BHLE")]
Keys: TypeAlias = Annotated[Array, floats("BGSE")]
Values: TypeAlias = Annotated[Array, floats("BGSV")]
AnyMask: TypeAlias = Annotated[Array, Parameter("tensor", None, (*FLOATS, "bool"), own_type=True)]
_Part = tuple[slice, ...]


def _kept(noise: Array, p: Array, scale: Array) -> Array:
    return np.where(noise >= p, scale, 0.0)


class _Problem:
    """A call's operands, wide and with a key and a value for every head. `q` is scaled."""

    def __init__(self, arguments: Arguments) -> None:
        self.device = device = arguments["device"]
        q, k, v, mask = map(arguments.get, ("q", "k", "v", "mask"))
        self.scale = on_cuda.scale_of(arguments)
        self.q = widened(device, q) * self.scale
        self.k, self.v = (self._for_every_head(widened(device, each)) for each in (k, v))
        self.mask: Array = mask if mask is None else mask[(None,) * (4 - mask.ndim) + (...,)]
        self.is_causal, self.dropout = arguments["causal"], arguments["dropout"]
        self.key = int(arguments["key"].host()) if self.dropout else 0
        self.parts = pieces(device, self.q.shape[:3], sum(self.k.shape[2:]) + self.v.shape[3])

    def _for_every_head(self, x: Array) -> Array:
        batch, heads, *rest = x.shape
        if heads == (wanted := self.q.shape[1]):
            return x
        repeated = self.device.xp.broadcast_to(
            x[:, :, None], (batch, heads, wanted // heads, *rest)
        )
        return widened(self.device, repeated).reshape(batch, wanted, *rest)

    def of_mask(self, part: _Part) -> _Part:
        return tuple(
            p if n > 1 else slice(None) for p, n in zip(part, self.mask.shape, strict=False)
        )

    def scores(self, part: _Part) -> Array:
        device, xp, number = self.device, self.device.xp, self.q.dtype.type
        scores = products(device, self.q[part], self.k[part[:2]].swapaxes(2, 3))
        masks = [] if self.mask is None else [self.mask[self.of_mask(part)]]
        if self.is_causal:
            rows = xp.arange(part[2].start, part[2].stop)[:, None]
            masks.append(xp.arange(scores.shape[3]) <= rows)
        for mask in masks:
            is_boolean = mask.dtype == bool
            scores += (
                xp.where(mask, number(0), number(-np.inf)) if is_boolean else widened(device, mask)
            )
        return scores

    def exponentiate(self, scores: Array, shifts: Array) -> Array:
        """scores = exp(scores - shifts). Return each row's sum, or 1 for a row with no key."""
        xp = self.device.xp
        scores -= xp.where(shifts == -np.inf, scores.dtype.type(0), shifts)
        sums = xp.exp(scores, out=scores).sum(3, keepdims=True)
        return sums + (sums == 0)

    def dropped(self, part: _Part, like: Array) -> Array:
        """Dropout's factors. Each depends on its place among all scores, and not on the pieces."""
        first = int(np.ravel_multi_index([each.start for each in part], self.q.shape[:3]))
        noise = Noise("uniform", (self.key + first * like.shape[3] * NOISE_STEP) % 2**64)
        factors, p = self.device.xp.empty(like.shape, like.dtype), self.dropout
        self.device.map(_kept, factors.reshape(1, -1), noise, p, kept_scale(p))
        return factors


def _check(arguments: Arguments) -> None:
    q, k, mask = arguments["q"].shape, arguments["k"].shape, arguments["mask"]
    if k[1] != q[1] and not (k[1] and q[1] % k[1] == 0):
        raise invalid("k.shape", k, f"a number of heads that divides the {q[1]} of q")
    if mask is not None:
        checks.expands_to("mask", mask, (*q[:3], k[2]))
    if checks.number("dropout", arguments["dropout"], 1, closed=True) and arguments["key"] is None:
        raise invalid("key", "missing", "one integer, from which to draw the dropout")


def _described(arguments: Arguments, shape: Shape) -> Described:
    order = (0, 2, 1, 3) if arguments["swapped"] else range(4)
    return Described(tuple(shape[axis] for axis in order), arguments["q"].dtype)


def _results(arguments: Arguments) -> list[Described]:
    _check(arguments)
    q, v = arguments["q"], arguments["v"]
    y = _described(arguments, checks.valid_shape("result.shape", (*q.shape[:3], v.shape[3])))
    return [y, Described(q.shape[:3], checks.sum_dtype(q.dtype))]


def _scratch(arguments: Arguments) -> int:
    q, v, is_backward = arguments["q"], arguments["v"], "dy" in arguments
    (batch, heads, rows, features), (keys, width) = q.shape, v.shape[2:]
    copies = batch * max(heads, v.shape[1]) * (rows + keys + 8) * (features + width + 1)
    dmask = math.prod(arguments["mask"].shape) if arguments.get("mask_gradient") else 0
    piece = piece_size((batch, heads, rows), keys + 8 + features + width)
    return wide_bytes(q, (2 + is_backward) * (copies + 2 * piece), dmask)


def _has_kernels(arguments: Arguments) -> bool:
    """Otherwise a GPU runs the definition."""
    is_empty = any(0 in arguments[name].shape for name in "qkv")
    return not (is_empty or arguments.get("mask_gradient"))


def _traits(name: str, in_one_pass: Hook, in_steps: Hook) -> dict[str, Any]:
    def cuda(arguments: Arguments) -> None:
        if _has_kernels(arguments):
            (in_one_pass if fused.fits(arguments) else in_steps)(arguments)
        else:
            TABLE[name].definition(arguments)

    return {"scratch": _scratch, "cuda": cuda, "replayable": _has_kernels, "primitives_only": True}


@operation(
    results={"y": Result(), "log_sum_exp": Result()},
    rule=_results,
    **_traits("attention", fused.forward, on_cuda.forward),
)
def attention(
    device: Primitives,
    y: Array,
    log_sum_exp: Array,
    q: Queries,
    k: Keys,
    v: Values,
    mask: AnyMask = None,
    causal: Flag = False,
    scale: Real = None,
    dropout: Real = 0.0,
    key: Key = None,
    swapped: Flag = False,
) -> None:
    """dropout(softmax(scale * q @ k.T + mask)) @ v. By default, scale is 1 / sqrt(features)."""
    if not (log_sum_exp.size and k.shape[2]):
        y.fill(0)
        log_sum_exp.fill(-math.inf)
        return
    problem, y = _Problem(locals()), y.swapaxes(1, 2) if swapped else y
    for part in problem.parts:
        weights = problem.scores(part)
        largest = weights.max(3, keepdims=True)
        sums = problem.exponentiate(weights, largest)
        log_sum_exp[part] = (largest + device.xp.log(sums))[..., 0]
        if dropout:
            weights *= problem.dropped(part, weights)
        device.xp.copyto(y[part], products(device, weights, problem.v[part[:2]]) / sums, "unsafe")


def _gradients(arguments: Arguments) -> list[Described | None]:
    _check(arguments)
    checks.has_dtype(
        "log_sum_exp", arguments["log_sum_exp"], checks.sum_dtype(arguments["q"].dtype)
    )
    mask, wanted = arguments["mask"], arguments["mask_gradient"]
    if wanted and (mask is None or mask.dtype == "bool"):
        raise invalid("mask_gradient", True, "False, without a floating mask")
    dmask = Described(mask.shape, mask.dtype) if wanted else None
    return [*(_described(arguments, arguments[name].shape) for name in "qkv"), dmask]


def _add(total: Array, index: Any, values: Array) -> None:
    target = total[index]
    axes = tuple(n for n in range(4) if target.shape[n] < values.shape[n])
    target += values.sum(axes, keepdims=True) if axes else values


@operation(
    results={name: Result() for name in ("dq", "dk", "dv", "dmask")},
    rule=_gradients,
    **_traits("attention_backward", fused.backward, on_cuda.backward),
)
def attention_backward(
    device: Primitives,
    dq: Array,
    dk: Array,
    dv: Array,
    dmask: Array,
    dy: Annotated[Array, floats("BHLV")],
    q: Queries,
    k: Keys,
    v: Values,
    log_sum_exp: Annotated[Array, Parameter("tensor", "BHL", FLOATS, own_type=True)],
    mask: AnyMask = None,
    causal: Flag = False,
    scale: Real = None,
    dropout: Real = 0.0,
    key: Key = None,
    mask_gradient: Flag = False,
    swapped: Flag = False,
) -> None:
    """The gradients for attention's operands. It computes the weights and their dropout again."""
    if not (dy.size and k.shape[2]):
        for each in (dq, dk, dv, dmask)[: 3 + mask_gradient]:
            each.fill(0)
        return
    problem, xp, dy = _Problem(locals()), device.xp, widened(device, dy)
    dq, dk, dv = (each.swapaxes(1, 2) if swapped else each for each in (dq, dk, dv))
    keys, values = xp.zeros_like(problem.k), xp.zeros_like(problem.v)
    masks: Array = xp.zeros(problem.mask.shape, wide_type(q)) if mask_gradient else None
    for part in problem.parts:
        weights, heads = problem.scores(part), part[:2]
        # Beside a very low mask, the log-sum-exp has lost the sum to rounding.
        weights /= problem.exponentiate(weights, log_sum_exp[part][..., None])
        used = weights * problem.dropped(part, weights) if dropout else weights
        _add(values, heads, products(device, used.swapaxes(2, 3), dy[part]))
        slopes = products(device, dy[part], problem.v[heads].swapaxes(2, 3))
        slopes *= used
        weights *= slopes.sum(3, keepdims=True)
        slopes -= weights
        xp.copyto(dq[part], products(device, slopes, problem.k[heads]) * problem.scale, "unsafe")
        _add(keys, heads, products(device, slopes.swapaxes(2, 3), problem.q[part]))
        if mask_gradient:
            _add(masks, problem.of_mask(part), slopes)
    for out, total in (dk, keys), (dv, values):
        groups = total.reshape(*out.shape[:2], q.shape[1] // k.shape[1], *out.shape[2:])
        xp.copyto(out, total if total.shape == out.shape else groups.sum(2), "unsafe")
    if mask_gradient:
        xp.copyto(dmask, masks.reshape(dmask.shape), "unsafe")
