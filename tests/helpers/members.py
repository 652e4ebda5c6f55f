"""Each member of Matrix: the arguments to draw for it, and what Kaldi documents it to do.

A formula takes the target `t` and the member's arguments, by their names and in float64. It gives
the new target, or an `Outcome`. None of them shares code with the server.
"""

import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from helpers.draws import (
    Draw,
    Structured,
    left,
    mirrored,
    per_col,
    per_row,
    positive,
    positive_definite,
    right,
    same,
    scattered,
    tied,
    whole,
)

PRECISIONS = ["float64", "float32"]


class Outcome(NamedTuple):
    returns: Any = None  # None for the target itself.
    after: Any = None  # None if the target stays as it was.
    dst: Any = None


def square(rows, cols, group):
    return (min(rows, cols),) * 2


def grouped(rows, cols, group):
    return rows, -(-cols // group) * group


def ungrouped(rows, cols, group):
    return rows, -(-cols // group)


def filled(rows, cols, group):
    return max(rows, 1), max(cols, 1)


DEFAULTS = {"alpha": -0.75, "beta": 0.625}


@dataclass
class Member:
    name: str
    formula: Any
    draws: dict
    tags: list
    fit: Any  # From the shape that a test asks for to the nearest that the member takes.

    @property
    def parameters(self):
        return list(inspect.signature(self.formula).parameters)[1:]

    def draw(self, rng, shape, dtype, *, group=3, transposed=False):
        """The target and the arguments, by name."""
        shape = self.fit(*shape, group) if self.fit else shape
        d = Draw(rng, shape, dtype, group=group, transposed=transposed)
        for name in ["t", *self.parameters]:
            how = self.draws.get(name, DEFAULTS.get(name, same))
            d.values[name] = how(d) if callable(how) else how
        return d.values

    def expect(self, values):
        plain = (each.dense if isinstance(each, Structured) else each for each in values.values())
        with np.errstate(all="ignore"):
            outcome = self.formula(*plain)
        return outcome if isinstance(outcome, Outcome) else Outcome(after=outcome)

    def call(self, target, arguments, **options):
        scalars = {
            name: value
            for name, value in arguments.items()
            if name in ("alpha", "beta", "inverse") and np.isscalar(value)
        }
        positional = (value for name, value in arguments.items() if name not in scalars)
        return getattr(target, self.name)(*positional, **scalars, **options)


MEMBERS = {}


def member(label, formula, tags="", fit=None, **draws):
    """Add a row to the table. The label is the member's name, then what sets the row apart.

    Tags: `exact` rounds nothing; `pointwise` has a formula that holds for non-finite values too;
    `rowwise` and `groups` combine the elements of a row; `product` may not overlap its target.
    """
    assert label not in MEMBERS
    MEMBERS[label] = Member(label.split()[0], formula, draws, tags.split(), fit)


def labels(*tags):
    return [label for label, each in MEMBERS.items() if set(tags) & set(each.tags)]


def picked(src, indexes, otherwise=0.0):
    """Rows of `src`, where -1 picks a row of `otherwise`."""
    return np.vstack([src, np.full(src.shape[1], otherwise)])[indexes]


def range_sums(src, pairs):
    rows = np.arange(len(src))
    return ((pairs[:, :1] <= rows) & (rows < pairs[:, 1:])) @ src


def groups(x, count):
    return x.reshape(len(x), count, x.shape[1] // count if count else 1)


def spread(y, like):
    """Repeat each column of `y` over its group."""
    return y.repeat(like.shape[1] // max(y.shape[1], 1), axis=1)


def blend(t, new, alpha, beta):
    return alpha * new + (beta * t if beta else 0)


# Copies


def copy(t, src):
    return src


member("copy_from_mat", copy, "exact pointwise")
member("assign", lambda t, other: other, "exact pointwise")
member("copy_from_general_mat", copy, "exact")
member("copy_from_general_mat sparse", copy, src=whole("sparse"))
member("copy_from_sp", lambda t, m: m, "exact", square, m=whole("symmetric"))
member("copy_from_tp", lambda t, m: m, "exact", square, m=whole("triangular"))
member("copy_from_block", lambda t, b: b, "exact", b=whole("block_diagonal"))
member("copy_lower_to_upper", lambda t: mirrored(t), "exact pointwise", square)
member("copy_upper_to_lower", lambda t: mirrored(t.T), "exact pointwise", square)
member(
    "copy_range_from_mat_clamped",
    lambda t, src, start_range, end_range, clamp_low, clamp_high: src[
        np.arange(start_range, end_range).clip(clamp_low, clamp_high)
    ],
    "exact",
    src=lambda d: d.normal(d.rows + 3, d.cols),
    start_range=-2,
    end_range=lambda d: d.rows - 2,
    clamp_low=1,
    clamp_high=lambda d: max(1, d.rows - 5),
)
member(
    "copy_rows_from_vec whole",
    lambda t, v: v.reshape(t.shape),
    "exact",
    v=lambda d: d.normal(d.rows * d.cols),
)
member(
    "copy_cols_from_vec whole",
    lambda t, v: v.reshape(t.shape, order="F"),
    "exact",
    v=lambda d: d.normal(d.rows * d.cols),
)
member("copy_rows_from_vec", lambda t, v: np.broadcast_to(v, t.shape), "exact", v=per_col)
member("copy_cols_from_vec", lambda t, v: np.broadcast_to(v[:, None], t.shape), "exact", v=per_row)
member(
    "copy_col_from_vec",
    lambda t, v, col: np.where(np.arange(t.shape[1]) == col, v[:, None], t),
    "exact",
    lambda rows, cols, group: (rows, max(cols, 1)),
    v=per_row,
    col=lambda d: d.cols * 2 // 3,
)

# By index

ROWS = {"src": lambda d: d.normal(11, d.cols), "indexes": lambda d: d.indexes(d.rows, 11)}
COLS = {"src": lambda d: d.normal(d.rows, 11), "indexes": lambda d: d.indexes(d.cols, 11)}


def add_to_rows(t, indexes, dst, alpha):
    return Outcome(dst=dst + alpha * (np.arange(len(dst))[:, None] == indexes) @ t)


def add_to_elements(t, elements, alpha):
    return t + alpha * (np.arange(t.shape[1]) == elements[:, None])


def diff_xent(t, tgt):
    return Outcome(np.log(t[np.arange(len(t)), tgt]), add_to_elements(t, tgt, -1))


def comp_objf_and_deriv(t, elements, a):
    rows, cols, weights = elements
    totals = float(weights @ np.log(a[rows, cols])), float(weights.sum())
    return Outcome(totals, scattered(t, rows, cols, weights / a[rows, cols]))


def probabilities(d):
    return d.round(d.rng.uniform(0.01, 0.9, d.shape))


member("copy_rows", lambda t, src, indexes: picked(src, indexes), "exact pointwise", **ROWS)
member("copy_cols", lambda t, src, indexes: picked(src.T, indexes).T, "exact pointwise", **COLS)
member("add_cols", lambda t, src, indexes: t + picked(src.T, indexes).T, "pointwise", **COLS)
member("mul_rows", lambda t, src, indexes: t * picked(src, indexes, 1.0), "pointwise", **ROWS)
member(
    "add_rows", lambda t, src, indexes, alpha: t + alpha * picked(src, indexes), "pointwise", **ROWS
)
member(
    "add_to_rows",
    add_to_rows,
    indexes=lambda d: d.indexes(d.rows, min(d.rows + 2, 40)),
    dst=lambda d: d.normal(min(d.rows + 2, 40), d.cols),
)
member(
    "add_row_ranges",
    lambda t, src, indexes: t + range_sums(src, indexes),
    src=ROWS["src"],
    indexes=lambda d: d.ranges(d.rows, 11),
)
member(
    "sum_column_ranges",
    lambda t, src, indexes: range_sums(src.T, indexes).T,
    src=COLS["src"],
    indexes=lambda d: d.ranges(d.cols, 11),
)
member("add_to_elements", add_to_elements, elements=lambda d: d.indexes(d.rows, d.cols))
member(
    "add_elements",
    lambda t, elements, alpha: scattered(t, *elements[:2], alpha * elements.weights),
    elements=Draw.elements,
)
member(
    "add_elements pairs",
    lambda t, indexes, input, alpha: scattered(t, *indexes.T, alpha * input),
    indexes=Draw.cells,
    input=lambda d: d.positive(len(d.values["indexes"])),
)
member("lookup", lambda t, indexes: Outcome(t[*indexes.T]), "exact", indexes=Draw.cells)
member(
    "diff_xent",
    diff_xent,
    "",
    lambda rows, cols, group: (rows, max(cols, min(rows, 1))),
    t=probabilities,
    tgt=lambda d: d.indexes(d.rows, d.cols, lowest=0),
)
member(
    "comp_objf_and_deriv",
    comp_objf_and_deriv,
    t=probabilities,
    elements=Draw.elements,
    a=probabilities,
)

# Element by element

member("set_zero", lambda t: np.zeros(t.shape), "exact pointwise")
member("set", lambda t, value: np.full(t.shape, value), "pointwise", value=0.3)
member("add", lambda t, value: t + value, "pointwise", value=0.3)
member("scale", lambda t, value: t * value, "pointwise", value=0.3)
member("add_to_diag", lambda t, value: t + value * np.eye(*t.shape), "pointwise", value=0.3)
member("set_zero_above_diag", lambda t: np.tril(t), "exact pointwise")
member("invert_elements", lambda t: 1 / t, "pointwise")
member("mul_elements", lambda t, a: t * a, "pointwise")
member("div_elements", lambda t, a: t / a, "pointwise")
member("maximum", lambda t, a: np.maximum(t, a), "exact pointwise")
member("minimum", lambda t, a: np.minimum(t, a), "exact pointwise")
member("mul_cols_vec", lambda t, scale: t * scale, "pointwise", scale=per_col)
member("mul_rows_vec", lambda t, scale: t * scale[:, None], "pointwise", scale=per_row)
member("div_rows_vec", lambda t, div: t / div[:, None], "pointwise", div=per_row)
member("set_mat_mat_div_mat", lambda t, a, b, c: np.where(c, a * b / c, a), "pointwise", c=tied)
member("sigmoid", lambda t, src: scipy.special.expit(src), "pointwise")
member("tanh", lambda t, src: np.tanh(src), "pointwise")
member(
    "soft_hinge",
    lambda t, src: np.where(src > 10, src, np.logaddexp(0, src)),
    "pointwise",
    src=lambda d: 4 * same(d),
)
member("diff_sigmoid", lambda t, value, diff: diff * value * (1 - value), "pointwise")
member("diff_tanh", lambda t, value, diff: diff * (1 - value**2), "pointwise")
member(
    "parametric_relu",
    lambda t, src, alpha, beta: src * np.where(src > 0, alpha, beta),
    "pointwise",
    alpha=per_col,
    beta=per_col,
)
member(
    "diff_parametric_relu",
    lambda t, value, diff, alpha, beta: diff * np.where(value > 0, alpha, beta),
    "pointwise",
    value=tied,
    alpha=per_col,
    beta=per_col,
)


def function(label, formula, tags="pointwise", src=same, **scalars):
    """A function of `src`, and the same applied in place."""
    member(label, formula, tags, src=src, **scalars)

    def in_place(t, *rest):
        return formula(t, t, *rest)

    names = inspect.signature(formula).parameters
    in_place.__signature__ = inspect.Signature([names[name] for name in names if name != "src"])
    member(f"apply_{label}", in_place, tags, t=src, **scalars)


def exp_limited(t, src, lower_limit, upper_limit):
    return np.exp(np.where(np.isnan(src), lower_limit, src.clip(lower_limit, upper_limit)))


def pow_abs(t, src, power, include_sign):
    return np.where(include_sign & (src < 0), -1, 1) * np.abs(src) ** power


def log_softmax(x):
    x = x - x.max(axis=1, keepdims=True, initial=-np.inf)
    with np.errstate(divide="ignore"):
        return x - np.log(np.exp(x).sum(axis=1, keepdims=True))


function("exp", lambda t, src: np.exp(src))
function("log", lambda t, src: np.log(src), src=probabilities)
function("heaviside", lambda t, src: 1.0 * (src > 0), "exact pointwise", tied)
function("exp_special", lambda t, src: np.where(src < 0, np.exp(src), src + 1))
function("exp_limited", exp_limited, lower_limit=-1.5, upper_limit=2.25)
function("pow", lambda t, src, power: src**power, power=3)
function("pow_abs", pow_abs, power=1.5, include_sign=True)
function("floor", lambda t, src, floor_val: np.maximum(src, floor_val), floor_val=-0.3)
function("ceiling", lambda t, src, ceiling_val: np.minimum(src, ceiling_val), ceiling_val=0.3)
member("pow fraction", lambda t, src, power: src**power, "pointwise", power=-1.5)
member("pow_abs unsigned", pow_abs, "pointwise", power=-0.5, include_sign=False)

# Along rows

function("softmax_per_row", lambda t, src: np.exp(log_softmax(src)), "rowwise")
function("log_softmax_per_row", lambda t, src: log_softmax(src), "rowwise")
member(
    "diff_softmax_per_row",
    lambda t, value, diff: value * (diff - (value * diff).sum(axis=1, keepdims=True)),
    "rowwise",
    value=lambda d: d.round(np.exp(log_softmax(same(d) / 4))),
)
member(
    "diff_log_softmax_per_row",
    lambda t, out_value, out_deriv: (
        out_deriv - np.exp(out_value) * out_deriv.sum(axis=1, keepdims=True)
    ),
    "rowwise",
    out_value=lambda d: d.round(log_softmax(same(d) / 4)),
)


def find_row_max_id(t):
    candidates = np.hstack([np.full((len(t), 1), -1e21), np.where(np.isnan(t), -np.inf, t)])
    return Outcome((candidates.argmax(axis=1) - 1).astype(np.int32))


member("find_row_max_id", find_row_max_id, "exact rowwise pointwise")
member("find_row_max_id ties", find_row_max_id, "exact rowwise", t=tied)


def pnorm(x, count, power):
    return np.linalg.norm(groups(x, count), power, axis=2)


def diff_group_pnorm(t, in_value, out_value, out_deriv, power):
    y, size = spread(out_value, t), np.abs(in_value)
    ratio = size == y if power == np.inf else (size / y) ** (power - 1)
    return np.where(y == 0, 0, spread(out_deriv, t) * np.sign(in_value) * ratio)


def wider(d):
    """With zeros, which the 0-norm does not count."""
    x = d.normal(d.rows, d.cols * d.group)
    return np.where(np.abs(x) < 0.3, 0, x)


def narrower(d):
    return d.normal(d.rows, d.cols // d.group)


def norms_of_input(power):
    return lambda d: d.round(pnorm(d.values["in_value"], d.cols // d.group, power))


for p in [0, 0.5, 1, 2, 3, np.inf]:
    member(
        f"group_pnorm {p}",
        lambda t, src, power: pnorm(src, t.shape[1], power),
        "groups",
        ungrouped,
        src=wider,
        power=p,
    )
for p in [1, 2, 3, np.inf]:
    member(
        f"diff_group_pnorm {p}",
        diff_group_pnorm,
        "groups",
        grouped,
        in_value=same if p == 3 else tied,
        out_value=norms_of_input(p),
        out_deriv=narrower,
        power=p,
    )
member(
    "group_max",
    lambda t, src: groups(src, t.shape[1]).max(axis=2),
    "exact groups pointwise",
    ungrouped,
    src=wider,
)
member(
    "group_max_deriv",
    lambda t, input, output: 1.0 * (input == spread(output, t)),
    "exact groups pointwise",
    grouped,
    input=tied,
    output=lambda d: groups(d.values["input"], d.cols // d.group).max(axis=2),
)
member(
    "mul_rows_group_mat",
    lambda t, src: t * spread(src, t),
    "groups pointwise",
    grouped,
    src=narrower,
)

# Sums


def add_mat(t, a, alpha):
    return t + alpha * a


member("add_mat", add_mat, "pointwise")
member("add_smat", add_mat, a=whole("sparse"))
member(
    "add_mat_blocks sum",
    lambda t, a, alpha: t + alpha * a.reshape(2, len(t), 3, t.shape[1]).sum(axis=(0, 2)),
    "",
    lambda rows, cols, group: (min(rows, 20_000), min(cols, 20_000)),
    a=lambda d: d.normal(2 * d.rows, 3 * d.cols),
)


def many_tiles(down, across):
    member(
        f"add_mat_blocks {down} by {across}",
        lambda t, a, alpha: t + alpha * a.reshape(down, len(t), across, -1).sum(axis=(0, 2)),
        "",
        lambda rows, cols, group: (min(max(rows, 1), 20), min(max(cols, 1), 20)),
        a=lambda d: d.positive(down * d.rows, across * d.cols),
    )


many_tiles(2, 40)
many_tiles(70, 1)
member(
    "add_mat_blocks tile",
    lambda t, a, alpha: t + alpha * np.tile(a, (2, 3)),
    "",
    lambda rows, cols, group: (-(-rows // 2) * 2, -(-cols // 3) * 3),
    a=lambda d: d.normal(d.rows // 2, d.cols // 3),
)
member(
    "add_vec_to_cols",
    lambda t, col, alpha, beta: blend(t, np.broadcast_to(col[:, None], t.shape), alpha, beta),
    "pointwise",
    col=per_row,
)
member(
    "add_vec_to_rows",
    lambda t, row, alpha, beta: blend(t, np.broadcast_to(row, t.shape), alpha, beta),
    "pointwise",
    row=per_col,
)
member("add_vec_vec", lambda t, x, y, alpha: t + alpha * np.outer(x, y), x=per_row, y=per_col)
member(
    "add_diag_vec_mat",
    lambda t, v, m, alpha, beta: blend(t, v[:, None] * m, alpha, beta),
    "pointwise",
    v=per_row,
)
member(
    "add_mat_diag_vec",
    lambda t, m, v, alpha, beta: blend(t, m * v, alpha, beta),
    "pointwise",
    v=per_col,
)
member(
    "add_mat_mat_elements", lambda t, a, b, alpha, beta: blend(t, a * b, alpha, beta), "pointwise"
)

# Products and factors


def product(t, a, b, alpha, beta):
    return blend(t, a @ b, alpha, beta)


def sym_add_mat2(t, m, alpha, beta):
    return np.where(np.tri(len(t), dtype=bool), blend(t, m @ m.T, alpha, beta), t)


member("add_mat_mat", product, "product", a=left, b=right)
member("sym_add_mat2", sym_add_mat2, "product", square, m=left)
member(
    "add_smat_mat", product, "product", a=lambda d: d.structured("sparse", d.rows, d.inner), b=right
)
for name, kind in [("smat", "sparse"), ("block", "block_diagonal")]:
    member(
        f"add_mat_{name}",
        product,
        "product",
        a=left,
        b=lambda d, kind=kind: d.structured(kind, d.inner, d.cols),
    )
for name, kind in [("sp", "symmetric"), ("tp", "triangular")]:
    member(
        f"add_{name}_mat",
        product,
        "product",
        lambda rows, cols, group: (min(rows, 300), cols),
        a=lambda d, kind=kind: d.structured(kind, d.rows, d.rows),
    )
    member(
        f"add_mat_{name}",
        product,
        "product",
        lambda rows, cols, group: (rows, min(cols, 300)),
        b=lambda d, kind=kind: d.structured(kind, d.cols, d.cols),
    )


def cholesky(t, inverse):
    factor = np.linalg.cholesky(mirrored(t))
    return Outcome(np.linalg.inv(factor) if inverse else None, factor)


member("cholesky", cholesky, "", square, t=positive_definite, inverse=False)
member("cholesky inverse", cholesky, "", square, t=positive_definite, inverse=True)
member("sym_invert_pos_def", lambda t: np.linalg.inv(mirrored(t)), "", square, t=positive_definite)

# Reductions. Sums are of positive terms: one that cancels has no relative error to speak of.


def is_unit(t, tol):
    return Outcome(bool(np.square(t - np.eye(len(t))).sum() <= tol * len(t)))


def approx_equal(t, other, tol):
    return Outcome(bool(np.linalg.norm(t - other) <= tol * np.linalg.norm(t)))


def near_unit(share):
    """A matrix that uses that share of is_unit's tolerance."""
    return lambda d: d.round(np.eye(d.rows) + np.sqrt(share * 0.01 / max(d.rows, 1)))


def near_target(share):
    return lambda d: d.round(d.values["t"] * (1 + share * 0.1))


member("sum", lambda t: Outcome(float(t.sum())), "reduction", t=positive)
member(
    "max", lambda t: Outcome(float(t.max())), "exact reduction", filled, t=lambda d: -positive(d)
)
member("min", lambda t: Outcome(float(t.min())), "exact reduction", filled, t=positive)
member("frobenius_norm", lambda t: Outcome(float(np.linalg.norm(t))), "reduction")
member(
    "trace",
    lambda t, check_square: Outcome(float(np.trace(t))),
    "reduction",
    t=positive,
    check_square=lambda d: d.rows == d.cols,
)
for answer, share in [("yes", 0.99), ("no", 1.01)]:
    member(f"is_unit {answer}", is_unit, "reduction", square, t=near_unit(share), tol=0.01)
    member(f"approx_equal {answer}", approx_equal, "reduction", other=near_target(share), tol=0.1)
member(
    "equal_element_mask",
    lambda t, mat: Outcome(1.0 * (t == mat)),
    "exact pointwise",
    t=tied,
    mat=tied,
)
