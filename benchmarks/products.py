"""Matrix products and factors at 8192 x 8192, beside PyTorch's on the same layout and precision."""

import math
import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter, itemgetter

import torch

import seqwire
from harness import error, header, marginal_ms, median_ms, require, row

N = 8192
BLOCKS = 8
DENSITY = 0.01
MOST = 1.05  # Of PyTorch's time, for a product.
FACTORS = ("cholesky", "sym_invert_pos_def")

# What the target and each factor are of an N x N matrix.
WHOLE, TRANSPOSED = itemgetter(...), attrgetter("T")
LAYOUTS = {
    "": [WHOLE] * 3,
    " (a.T)": [WHOLE, TRANSPOSED, WHOLE],
    " (b.T)": [WHOLE, WHOLE, TRANSPOSED],
    " (pitched)": [lambda m: m[:-3, :-3]] * 3,
    " (unaligned views)": [lambda m: m[1:, 1:]] * 3,
}

Call = Callable[[], object]
Contest = tuple[str, Call, Call]  # Each call returns its result.


def dense(ours: list, theirs: list, precision: str) -> Iterator[Contest]:
    """Every call overwrites its target, so that repeats do the same work."""
    options = {"beta": 0, "precision": precision}
    for layout, parts in LAYOUTS.items():
        c, a, b = (part(each) for part, each in zip(parts, ours, strict=True))
        z, x, y = (part(each) for part, each in zip(parts, theirs, strict=True))
        yield (
            f"add_mat_mat{layout}",
            partial(c.add_mat_mat, a, b, **options),
            partial(z.addmm_, x, y, beta=0),
        )
    (c, a, b), (z, x, y) = ours, theirs
    c.set_zero()
    yield "sym_add_mat2", lambda: c.sym_add_mat2(a, **options), lambda: z.addmm_(x, x.T, beta=0)


def structured(gpu: seqwire.Session, ours: list, theirs: list) -> Iterator[Contest]:
    (c, a, b), (z, x, y) = ours, theirs
    for name, operand, full in [
        ("sp", gpu.symmetric(a), x.tril() + x.tril(-1).T),
        ("tp", gpu.triangular(a), x.tril()),
    ]:
        left, right = getattr(c, f"add_{name}_mat"), getattr(c, f"add_mat_{name}")
        yield (
            f"add_{name}_mat",
            partial(left, operand, b, beta=0),
            partial(z.addmm_, full, y, beta=0),
        )
        yield (
            f"add_mat_{name}",
            partial(right, b, operand, beta=0),
            partial(z.addmm_, y, full, beta=0),
        )

    size = N // BLOCKS
    blocks = gpu.block_diagonal(a[at : at + size, :size] for at in range(0, N, size))
    stack = x[:, :size].reshape(BLOCKS, size, size).contiguous()
    strips = [each.view(N, BLOCKS, size).transpose(0, 1) for each in (z, y)]
    yield (
        "add_mat_block",
        lambda: c.add_mat_block(b, blocks, beta=0),
        lambda: (strips[0].baddbmm_(strips[1], stack, beta=0), z)[1],
    )

    cells = (x * (torch.rand_like(x) < DENSITY)).to_sparse()
    sparse = gpu.sparse(*cells.indices().cpu().numpy(), cells.values().cpu().numpy(), (N, N))
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls its compressed formats beta.
        by_rows, by_cols = narrow(cells.to_sparse_csr()), narrow(cells.t().to_sparse_csr())
    yield (
        "add_smat_mat",
        lambda: c.add_smat_mat(sparse, b, beta=0),
        lambda: torch.addmm(z, by_rows, y, beta=0, out=z),
    )
    # Its fastest form is the transposed problem, on a copy in the order that cuSPARSE likes.
    yield (
        "add_mat_smat",
        lambda: c.add_mat_smat(b, sparse, beta=0),
        lambda: (by_cols @ y.T.contiguous()).T.contiguous(),
    )

    a.copy_from_mat(c.sym_add_mat2(b, alpha=1 / N, beta=0).copy_lower_to_upper()).add_to_diag(1)
    x.copy_(y @ y.T / N + torch.eye(N).to(y))
    yield "cholesky", lambda: c.copy_from_mat(a).cholesky(), lambda: torch.linalg.cholesky(x)
    yield (
        "sym_invert_pos_def",
        lambda: c.copy_from_mat(a).sym_invert_pos_def(),
        lambda: torch.cholesky_inverse(torch.linalg.cholesky(x)),
    )


def narrow(csr: torch.Tensor) -> torch.Tensor:
    """With 32-bit indexes, as ours has."""
    indexes = csr.crow_indices().int(), csr.col_indices().int()
    return torch.sparse_csr_tensor(*indexes, csr.values(), csr.shape)


def measure(gpu: seqwire.Session, contest: Contest, mode: str) -> list[str]:
    name, ours, theirs = contest
    got, truth = ours()[::61, ::61], theirs()[::61, ::61]
    truth = truth.tril() if name == "sym_add_mat2" else truth
    require(name, error(got, truth), {"float32": 2e-5, "TF32": 2e-3, "float64": 1e-12}[mode])
    # In turns, since a GPU under such a load slows as it warms.
    calls = math.ceil(60 / median_ms(ours, gpu.sync, 1))
    rounds = [
        (marginal_ms(ours, gpu.sync, calls), marginal_ms(theirs, torch.cuda.synchronize, calls))
        for _ in range(9 if mode == "TF32" else 3)  # Its power limit makes those vary.
    ]
    mine, peer = map(statistics.median, zip(*rounds, strict=True))
    row(f"`{name}`", mode, f"{mine:.2f}", f"{peer:.2f}", f"{mine / peer:.2f}")
    missed = mine > MOST * peer and name not in FACTORS
    return [f"{name} in {mode}: {mine / peer:.2f} times PyTorch's time"] * missed


def run(gpu: seqwire.Session) -> list[str]:
    header(f"Products at {N} x {N}", "member", "precision", "ms", "PyTorch", "ratio")
    theirs = [torch.randn(N, N, device="cuda") for _ in range(3)]
    ours = [gpu.matrix(N, N), *(gpu.tensor(each.cpu().numpy()) for each in theirs[1:])]
    missed = []
    for mode in ["TF32", "float32", "float64"]:
        torch.backends.cuda.matmul.allow_tf32 = mode == "TF32"
        dtype = mode.replace("TF", "float")
        pair = (
            [each.astype(dtype) for each in ours],
            [each.to(getattr(torch, dtype)) for each in theirs],
        )
        for contest in dense(*pair, "fast" if mode == "TF32" else "exact"):
            missed += measure(gpu, contest, mode)
    for contest in structured(gpu, ours, theirs):
        missed += measure(gpu, contest, "float32")
    return missed
