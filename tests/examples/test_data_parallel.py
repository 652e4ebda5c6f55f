"""examples/data_parallel.py, with two ranks and two servers on loopback."""

import pytest

from helpers.processes import ROOT, Server, run_python

EXAMPLE = ROOT / "examples" / "data_parallel.py"
TORCHRUN = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--local-addr", "127.0.0.1"
ON_LOOPBACK = "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"


def losses(*arguments):
    done = run_python(*arguments, "--steps", 20, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == 0, done.stderr
    return [float(line.split()[-1]) for line in done.stdout.splitlines() if line.startswith("step")]


def test_two_ranks_have_the_losses_of_one_process(server, backend):
    alone = losses(EXAMPLE, server.address)
    with Server("--listen", "127.0.0.1:0", "--backend", backend) as other:
        shared = losses(*TORCHRUN, *ON_LOOPBACK, EXAMPLE, server.address, other.address)
    assert len(alone) == 20
    assert alone[-1] < alone[0] / 2
    # Halves of a batch are summed in another order, and a GPU rounds the factors as TF32 does.
    assert shared == pytest.approx(alone, rel=1e-4 if backend == "cpu" else 5e-3)
