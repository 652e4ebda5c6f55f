"""Operations on 64 x 64 matrices, where the cost of a call is all that counts."""

import itertools

import torch

import seqwire
from harness import error, header, queued_ms, require, row

SIZE = 64
LAYERS = 25  # Of four operations each.
LEAST_RATE = 40_000
LEAST_OVER_PYTORCH = 3


def run(gpu: seqwire.Session) -> list[str]:
    theirs = [torch.randn(SIZE, SIZE, device="cuda") / 8 for _ in range(4)]
    ours = [gpu.tensor(each.cpu().numpy()) for each in theirs]
    (z, x, weight, gate), (c, a, w, g) = theirs, ours
    bias, b = gate[0], g.row(0)

    def pytorch() -> None:
        for _ in range(LAYERS):
            z.addmm_(x, weight, beta=0).add_(bias).mul_(gate)
            torch.tanh(z, out=x)

    def repeated() -> None:
        for _ in range(LAYERS):
            a.tanh(c.add_mat_mat(a, w, beta=0).add_vec_to_rows(b).mul_elements(g))

    scales = itertools.count(1.0, 1e-9)

    def unseen() -> None:
        for scale in itertools.islice(scales, 2 * LAYERS):
            c.add_mat_mat(a, w, beta=0, alpha=scale).add_vec_to_rows(b, alpha=scale)

    with gpu.record() as program:
        repeated()
    for work in [repeated, program.run, program.run, program.run]:
        work()
        pytorch()
        require("small operations", error(a, x), 1e-5)

    calls = {
        "PyTorch, eager": (pytorch, torch.cuda.synchronize),
        "seqwire, pipelined": (repeated, gpu.sync),
        "seqwire, pipelined, no call made before": (unseen, gpu.sync),
        "seqwire, recorded": (program.run, gpu.sync),
    }
    rates = {name: 4e3 * LAYERS / queued_ms(*call, 200) for name, call in calls.items()}
    header(f"Operations on {SIZE} x {SIZE} matrices", "how", "a second")
    for name, rate in rates.items():
        row(name, f"{rate:,.0f}")
    pipelined, ratio = (
        rates["seqwire, pipelined"],
        rates["seqwire, recorded"] / rates["PyTorch, eager"],
    )
    met = {
        f"{pipelined:,.0f} small operations a second": pipelined >= LEAST_RATE,
        f"recorded, {ratio:.1f} times PyTorch": ratio >= LEAST_OVER_PYTORCH,
    }
    return [miss for miss in met if not met[miss]]
