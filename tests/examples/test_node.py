"""The client in examples/node, which knows only the .proto files, against PyTorch."""

import json
import os
import subprocess

import pytest
import torch

from helpers.processes import PATIENCE_SECONDS, ROOT

EXAMPLE = ROOT / "examples" / "node"

pytestmark = pytest.mark.skipif(
    not (EXAMPLE / "node_modules").exists(), reason="run `npm ci` in examples/node"
)


def node(server, *arguments):
    return subprocess.run(
        ["node", *arguments], cwd=EXAMPLE, env=os.environ | {"SEQWIRE_ADDRESS": server.address},
        stdout=subprocess.PIPE, text=True, timeout=PATIENCE_SECONDS, check=True,
    ).stdout.splitlines()  # fmt: skip


def test_its_numbers_are_pytorchs(server):
    got = {
        line["name"]: torch.tensor(line["values"], dtype=torch.float64).reshape(line["shape"])
        for line in map(json.loads, node(server, "main.js"))
    }
    assert got["product"].tolist() == [[58, 64], [139, 154]]

    lstm = torch.nn.LSTM(3, 4).double()
    lstm.load_state_dict({name: got[name] for name in lstm.state_dict()})
    x = torch.arange(36.0, dtype=torch.float64).sin().reshape(6, 2, 3).requires_grad_()
    packed, _ = lstm(torch.nn.utils.rnn.pack_padded_sequence(x, [6, 4]))
    y, lengths = torch.nn.utils.rnn.pad_packed_sequence(packed)
    labels = torch.tensor([1, 2, 2, 3])
    loss = torch.nn.functional.ctc_loss(
        y.log_softmax(-1), labels, lengths, torch.tensor([3, 1]), reduction="none"
    )
    loss.sum().backward()
    wanted = {"y": y, "loss": loss, "dx": x.grad}
    wanted |= {f"{name}.grad": value.grad for name, value in lstm.named_parameters()}
    torch.testing.assert_close({name: got[name] for name in wanted}, wanted, rtol=1e-4, atol=1e-5)


def test_it_carries_on_after_a_failure_and_reads_in_chunks(server):
    script = """
        import { Session } from "./session.js";
        const gpu = await Session.open(process.env.SEQWIRE_ADDRESS);
        await gpu.read({ handle: 99 }).catch((error) => console.log(error.message));
        const [zeros] = gpu.run("zeros", { shape: [1500, 1000] }, "result");
        console.log((await gpu.read(zeros)).values.length);
        await gpu.close();
    """
    complaint, count = node(server, "--input-type=module", "--eval", script)
    assert complaint.startswith("read: ")
    assert "99" in complaint
    assert count == "1500000"
