"""Each member of Matrix that moves memory, at 8192 x 8192, beside a copy on the device."""

import inspect
import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch.nn import functional

import seqwire
from harness import error, header, marginal_ms, require, row

N = 8192
GROUP = 8
LEAST, LEAST_MEDIAN = 0.70, 0.85
SAMPLE = (slice(N - 1, None, -61),) * 2  # What is read back of a full-size result, to check it.


class Case(NamedTuple):
    """
    Attributes:
        truth: PyTorch's result. Its arguments name the operands, of which `t` is the target.
        traffic: the full-size matrices that must be read or written; 0 if it touches few cells.
        scalars: the member's arguments after its operands.
        target: the operand that it is called on, if not `t`.
    """

    label: str
    truth: Callable
    traffic: float
    scalars: tuple = ()
    target: str = "t"


def groups(x):
    return x.reshape(N, -1, GROUP)


def spread(x):
    return x.repeat_interleave(GROUP, 1)


def at(x, cells):
    return x[cells[:, 0], cells[:, 1]]


def bumped(t, rows, cols, by):
    return t.index_put((rows, cols), torch.as_tensor(by).to(t), accumulate=True)


def twins(name, function, *scalars):
    return [
        Case(name, lambda a: function(a), 2, scalars),
        Case(f"apply_{name}", lambda t: function(t), 2, scalars),
    ]


def pnorm_slope(power):
    return lambda a, g, h: spread(h) * (a / spread(g)) ** (power - 1)


THIN = 1 / GROUP
CASES = [
    Case("copy_from_mat", lambda a: a, 2),
    Case("copy_from_mat (transposed)", lambda transposed: transposed, 2),
    Case("copy_from_general_mat", lambda a: a, 2),
    Case("assign", lambda a: a, 2),
    Case("copy_from_sp", lambda sp: sp, 2),
    Case("copy_from_tp", lambda tp: tp, 2),
    Case("copy_from_block", lambda block: block, 1 + THIN),
    Case("copy_lower_to_upper", lambda t: t.tril() + t.tril(-1).T, 1),
    Case("copy_upper_to_lower", lambda t: t.triu() + t.triu(1).T, 1),
    Case("copy_rows_from_vec", lambda v: v.expand(N, N), 1),
    Case("copy_cols_from_vec", lambda v: v[:, None].expand(N, N), 1),
    Case(
        "copy_range_from_mat_clamped", lambda a: a[[0, 0, *range(N - 2)]], 2, (-2, N - 2, 0, N - 1)
    ),
    Case("set_zero", lambda t: 0 * t, 1),
    Case("set", lambda t: 0 * t + 2, 1, (2,)),
    Case("set_zero_above_diag", lambda t: t.tril(), 0.5),
    Case("set_randn", None, 1),
    Case("set_rand_uniform", None, 1),
    Case("add", lambda t: t + 2, 2, (2,)),
    Case("scale", lambda t: t * 2, 2, (2,)),
    Case("invert_elements", lambda t: 1 / t, 2),
    Case("mul_elements", lambda t, a: t * a, 3),
    Case("div_elements", lambda t, a: t / a, 3),
    Case("maximum", lambda t, a: t.maximum(a), 3),
    Case("minimum", lambda t, a: t.minimum(a), 3),
    Case("mul_cols_vec", lambda t, v: t * v, 2),
    Case("mul_rows_vec", lambda t, v: t * v[:, None], 2),
    Case("div_rows_vec", lambda t, v: t / v[:, None], 2),
    Case("set_mat_mat_div_mat", lambda a, b, c: a * b / c, 4),
    Case("add_mat", lambda t, a: t + a, 3),
    Case("add_mat (transposed)", lambda t, transposed: t + transposed, 3),
    Case("add_mat_blocks (tiling)", lambda t, g: t + g.repeat(1, GROUP), 2 + THIN),
    Case(
        "add_mat_blocks (summing)", lambda n, a: n + a.reshape(N, GROUP, -1).sum(1), 1.25, (), "n"
    ),
    Case("add_vec_to_cols", lambda t, v: t + v[:, None], 2),
    Case("add_vec_to_rows", lambda t, v: t + v, 2),
    Case("add_vec_vec", lambda t, v, w: t + v.outer(w), 2),
    Case("add_diag_vec_mat", lambda t, v, a: t + v[:, None] * a, 3),
    Case("add_mat_diag_vec", lambda t, a, v: t + a * v, 3),
    Case("add_mat_mat_elements", lambda t, a, b: t + a * b, 4),
    Case("sigmoid", lambda a: a.sigmoid(), 2),
    Case("tanh", lambda a: a.tanh(), 2),
    Case("soft_hinge", lambda a: functional.softplus(a), 2),
    Case("parametric_relu", lambda a, v, w: a * v, 2),
    Case("diff_sigmoid", lambda a, b: b * a * (1 - a), 3),
    Case("diff_tanh", lambda a, b: b * (1 - a * a), 3),
    Case("diff_parametric_relu", lambda a, b, v, w: b * v, 3),
    *twins("heaviside", torch.sign),
    *twins("exp", torch.exp),
    *twins("exp_special", lambda x: x + 1),
    *twins("exp_limited", lambda x: x.clip(0.6, 1.2).exp(), 0.6, 1.2),
    *twins("log", torch.log),
    *twins("pow", lambda x: x**1.5, 1.5),
    *twins("pow_abs", lambda x: x**1.5, 1.5, True),
    *twins("floor", lambda x: x.clip(min=1), 1),
    *twins("ceiling", lambda x: x.clip(max=1), 1),
    *twins("softmax_per_row", lambda x: x.softmax(1)),
    *twins("log_softmax_per_row", lambda x: x.log_softmax(1)),
    Case("diff_softmax_per_row", lambda a, b: a * (b - (a * b).sum(1, True)), 3),
    Case("diff_log_softmax_per_row", lambda a, b: b - a.exp() * b.sum(1, True), 3),
    Case("group_max", lambda a: groups(a).amax(2), 1 + THIN, (), "n"),
    Case("group_pnorm (2)", lambda a: groups(a).norm(2, 2), 1 + THIN, (2,), "n"),
    Case("group_pnorm (3)", lambda a: groups(a).norm(3, 2), 1 + THIN, (3,), "n"),
    Case("diff_group_pnorm (2)", pnorm_slope(2), 2 + 2 * THIN, (2,)),
    Case("diff_group_pnorm (3)", pnorm_slope(3), 2 + 2 * THIN, (3,)),
    Case("group_max_deriv", lambda a, top: 1.0 * (a == spread(top)), 2 + THIN),
    Case("mul_rows_group_mat", lambda t, g: t * spread(g), 2 + THIN),
    Case("copy_rows", lambda a, order: a[order], 2),
    Case("add_rows", lambda t, a, order: t + a[order], 3),
    Case("mul_rows", lambda t, a, order: t * a[order], 3),
    Case("add_to_rows", lambda a, order, t: t.index_add(0, order, a), 3, (), "a"),
    Case("copy_rows (references)", lambda from_a: from_a, 2),
    Case("add_rows (references)", lambda t, from_a: t + from_a, 3),
    Case("copy_to_rows", lambda a, to_t: a[to_t], 2, (), "a"),
    Case("add_to_rows (references)", lambda a, to_t, t: t + a[to_t], 3, (), "a"),
    Case("copy_cols", lambda a, order: a[:, order], 2),
    Case("add_cols", lambda t, a, order: t + a[:, order], 3),
    Case("add_row_ranges", lambda f, a, runs: f + a.reshape(-1, GROUP, N).sum(1), 1.25, (), "f"),
    Case("sum_column_ranges", lambda a, runs: groups(a).sum(2), 1 + THIN, (), "n"),
    Case("sum", lambda t: t.sum(), 1),
    Case("max", lambda t: t.max(), 1),
    Case("min", lambda t: t.min(), 1),
    Case("frobenius_norm", lambda t: t.norm(), 1),
    Case("is_unit", lambda t: (t - torch.eye(N).to(t)).square().sum() <= 1e4 * N, 1, (1e4,)),
    Case("approx_equal", lambda t, a: (t - a).norm() <= t.norm(), 2, (1,)),
    Case("find_row_max_id", lambda t: t.argmax(1), 1),
    Case("add_row_sum_mat", lambda u, a: u + a.sum(0), 1, (), "u"),
    Case("add_col_sum_mat", lambda u, a: u + a.sum(1), 1, (), "u"),
    Case("trace", lambda t: t.trace(), 0),
    Case("add_to_diag", lambda t: t + 2 * torch.eye(N).to(t), 0, (2,)),
    Case("copy_col_from_vec", lambda t, v: torch.column_stack([t[:, :-1], v]), 0, (N - 1,)),
    Case("lookup", lambda t, cells: at(t, cells), 0),
    Case("add_elements", lambda t, cells, v: bumped(t, *cells.T, v), 0),
    Case("add_to_elements", lambda t, order: bumped(t, torch.arange(N), order, 1), 0),
    Case("diff_xent", lambda t, order: t[torch.arange(N), order].log(), 0),
    Case("comp_objf_and_deriv", lambda elements, a: at(a, elements).log().sum(), 0),
    Case("add_smat", lambda t, sparse: t + sparse, 0),
    # Last, since the memory of its result would hide a later member's temporary.
    Case("equal_element_mask", lambda t, start: 1.0 * (t == start), 3),
]


class Operands:
    """The same values on the server and in PyTorch, by name. Floats are from 0.5 to 1.5."""

    def __init__(self, gpu: seqwire.Session) -> None:
        full, narrow = (N, N), (N, N // GROUP)
        shapes = dict.fromkeys(["start", "a", "b", "c"], full) | dict.fromkeys("gh", narrow)
        theirs = {name: torch.rand(size, device="cuda") + 0.5 for name, size in shapes.items()}
        theirs |= {name: torch.rand(N, device="cuda") + 0.5 for name in "vw"}
        bounds = torch.arange(0, N + 1, GROUP, device="cuda")
        theirs |= {
            "top": groups(theirs["a"]).amax(2),
            "order": torch.randperm(N, device="cuda"),
            "cells": torch.randint(N, (N, 2), device="cuda"),
            "runs": torch.column_stack([bounds[:-1], bounds[1:]]),
        }
        ours = {name: gpu.tensor(value.cpu().numpy()) for name, value in theirs.items()}
        a, cells, size = theirs["a"], ours["cells"], N // GROUP
        corners = [(slice(at, at + size),) * 2 for at in range(0, N, size)]
        for name, (mine, other) in {
            "transposed": (ours["a"].T, a.T),
            "sp": (gpu.symmetric(ours["a"]), a.tril() + a.tril(-1).T),
            "tp": (gpu.triangular(ours["a"]), a.tril()),
            "block": (
                gpu.block_diagonal(ours["a"][key] for key in corners),
                torch.block_diag(*(a[key] for key in corners)),
            ),
            "sparse": (
                gpu.sparse(*cells.T, ours["v"], full),
                bumped(0 * a, *theirs["cells"].T, theirs["v"]),
            ),
        }.items():
            ours[name], theirs[name] = mine, other
        # What members write to, and the part of `start` that each begins as.
        self._parts = {"t": (...,), "n": (..., slice(size)), "f": (slice(size),), "u": (0,)}
        for name, key in self._parts.items():
            ours[name], theirs[name] = gpu.tensor(ours["start"][key]), theirs["start"][key]
        # Indexes come from the host, so that a program can hold them as constants.
        ours |= {name: theirs[name].cpu().numpy() for name in ("order", "cells", "runs")}
        order = theirs["order"]
        for name, (mine, other) in {
            "from_a": ([(ours["a"], i) for i in order.tolist()], a[order]),
            "to_t": ([(ours["t"], i) for i in order.tolist()], order.argsort()),
            "elements": ([(*cell, 1.0) for cell in ours["cells"].tolist()], theirs["cells"]),
        }.items():
            ours[name], theirs[name] = mine, other
        self.ours, self.theirs = ours, theirs

    def reset(self, name: str) -> None:
        self.ours[name].copy_from(self.ours["start"][self._parts[name]])


def prepare(case: Case, operands: Operands) -> Callable[[], object]:
    """Check the member's result, and return its call."""
    ours, names = operands.ours, list(inspect.signature(case.truth or (lambda: 0)).parameters)
    method = getattr(ours[case.target], case.label.split()[0])
    implied = {case.target, "t"} if "to_t" in names else {case.target}
    arguments = [*(ours[name] for name in names if name not in implied), *case.scalars]
    options = {"resident": True} if "resident" in inspect.signature(method).parameters else {}
    written = "t" if case.target == "a" else case.target

    operands.reset(written)
    got = method(*arguments, **options)
    got = ours[written] if got is ours[case.target] else got[0] if type(got) is tuple else got
    if case.truth is None:
        mean, square = got.sum() / N**2, got.frobenius_norm() ** 2 / N**2
        law = (0, 1) if case.label == "set_randn" else (1 / 2, 1 / 3)
        require(case.label, abs(mean - law[0]) + abs(square - law[1]), 2e-3)
    else:
        given = (operands.theirs[name] for name in names)
        truth = case.truth(*(x.double() if x.is_floating_point() else x for x in given)).double()
        if got.ndim == 2:
            rows, cols = (
                list(range(size)[key]) for size, key in zip(got.shape, SAMPLE, strict=True)
            )
            got, truth = got[SAMPLE], truth[rows][:, cols]
        if not truth.any():
            got, truth = got + 1, truth + 1
        require(case.label, error(got, truth), 1e-6)
    return lambda: method(*arguments, **options)


def median_ms(work: Callable[[], object], wait: Callable[[], object], calls: int) -> float:
    return statistics.median(marginal_ms(work, wait, calls) for _ in range(3))


def recorded_ms(gpu: seqwire.Session, call: Callable[[], object]) -> float:
    """The time of a call when the device sets the pace, as it does in a program."""
    with gpu.record() as program:
        for _ in range(5):
            call()
    program.run()
    program.run()
    return median_ms(program.run, gpu.sync, 20) / 5


def used_mib() -> float:
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return (total - free) / 2**20


def run(gpu: seqwire.Session) -> list[str]:
    operands, spare = Operands(gpu), torch.empty(N, N, device="cuda")
    copy_ms = median_ms(partial(spare.copy_, operands.theirs["a"]), torch.cuda.synchronize, 200)
    restore = partial(operands.ours["t"].copy_from_mat, operands.ours["start"])
    restore_ms = recorded_ms(gpu, restore)
    header(
        f"Members at {N} x {N} in float32, through the server. "
        f"A copy on the device moves {8 * N * N / copy_ms / 1e6:,.0f} GB/s.",
        *["member", "ms", "of a copy's bandwidth", "ms, call by call", "MiB allocated"],
    )
    shares, missed = [], []
    for case in CASES:
        before = used_mib()
        call, less = prepare(case, operands), 0.0
        grown = used_mib() - before
        if case.label.startswith(("apply_", "div_")):  # Repeated, these would run on to inf or NaN.
            call, less = lambda call=call: (restore(), call()), restore_ms
        ms = recorded_ms(gpu, call) - less
        slow = "references" in case.label or case.label.startswith(("copy_to", "comp_"))
        each_ms = median_ms(call, gpu.sync, 5 if slow else 50) - less
        share = case.traffic / 2 * copy_ms / ms
        shown = f"{share:.0%}" if share else "few cells"
        row(f"`{case.label}`", f"{ms:.3f}", shown, f"{each_ms:.3f}", f"{grown:.0f}")
        if share:
            shares.append(share)
            if share < LEAST:
                missed.append(f"{case.label}: {share:.0%} of a copy's bandwidth")
        # The mask is a new matrix. Were it not seen, nor would a temporary be.
        if (grown >= 4 * N * N / 2**20) != (case.label == "equal_element_mask"):
            missed.append(f"{case.label}: {grown:.0f} MiB allocated")
    median = statistics.median(shares)
    print(f"\nMedian {median:.0%}, least {min(shares):.0%}, of {len(shares)}.")
    return missed + [f"the median member: {median:.0%}"] * (median < LEAST_MEDIAN)
