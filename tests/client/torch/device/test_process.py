"""What the device does to a process, from its import to its exit."""

import textwrap

import pytest

from helpers.processes import run_python

TRAINING = """
    model = torch.nn.GRU(4, 4).to(device := seqwire.torch.device())
    optimizer = torch.optim.Adam(model.parameters())
    def step():
        loss = model(torch.ones(9, 2, 4, device=device))[0].sum()
        loss.backward()
        optimizer.step()
        return loss
"""


def run(server, *parts):
    script = "import torch, seqwire.torch\n" + "".join(map(textwrap.dedent, parts))
    return run_python("-c", script, env={"SEQWIRE_ADDRESS": server.address})


def test_importing_registers_nothing(server):
    script = """
        assert torch._C._get_privateuse1_backend_name() == "privateuseone"
        assert not hasattr(torch, "seqwire") and not hasattr(torch.Tensor, "seqwire")
        assert str(torch.accelerator.current_accelerator()) in ("None", "cuda")
        assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::mm", "PrivateUse1")
        assert not torch._C._dispatch_get_registrations_for_dispatch_key("AutocastPrivateUse1")
        assert "__new__" not in vars(torch.UntypedStorage)
    """
    done = run(server, script)
    assert done.returncode == 0, done.stderr


def test_a_backward_pass_may_come_before_the_device(server):
    before = "torch.ones(2, requires_grad=True).sum().backward()\n"
    after = """
        import threading
        assert step().item() > step().item()
        thread = threading.Thread(target=lambda: print(step().item() < 1e9))
        thread.start()
        thread.join()
    """
    done = run(server, before, TRAINING, after)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")


@pytest.mark.parametrize(
    ("ending", "status"),
    [("step()", 0), ("y = model(torch.ones(3, 4, device=device)); raise SystemExit(3)", 3)],
    ids=["with work queued", "with a graph alive"],
)
def test_the_interpreter_exits_cleanly(server, ending, status):
    done = run(server, TRAINING, "losses = [step() for _ in range(5)]\n", ending)
    assert (done.returncode, done.stderr) == (status, "")


def test_ctrl_c_is_raised_wherever_it_comes(server):
    """Unless it is put off, some of these abort the process, and some are lost in a finaliser."""
    before = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script = """
        import os, random, time
        x = torch.ones(2, device=device, requires_grad=True)
        views = lambda: [(x + 1).view(-1).view(-1) for _ in range(9)]
        step(), views()
        for work in [views] * 200 + [lambda: time.sleep(600), lambda: os.read(os.pipe()[0], 1)]:
            try:
                # Python calls no handler for a signal that comes just before a wait begins.
                seconds = random.uniform(0.001, 0.005) if work is views else 0.5
                signal.setitimer(signal.ITIMER_REAL, seconds)
                while True:
                    work()
            except KeyboardInterrupt:
                pass
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            time.sleep(0.1)
        except KeyboardInterrupt:
            print(step().item() < 1e9)
    """
    as_ctrl_c = "signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGINT))\n"
    done = run(server, before, TRAINING, as_ctrl_c, script)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")
