"""Copying, saving and loading what is on the device."""

import copy
import io
import pickle

import pytest
import safetensors.torch
import torch
from torch import nn

from helpers.processes import run_python
from helpers.torch_device import assert_same_results

FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "old format"])


def tensors(place):
    base = torch.arange(12.0).reshape(3, 4).to(place)
    return {
        "base": base,
        "view": base.t()[1:],
        "weight": nn.Parameter(base.bfloat16()),
        "mask": base > 4,
        "count": torch.tensor(7, device=place),
        "empty": torch.empty(0, 3, device=place),
    }


def assert_whole(found, place):
    assert {each.device for each in found.values()} == {torch.device(place)}
    assert type(found["weight"]) is nn.Parameter
    expected = tensors("cpu")
    assert_same_results(found, expected)
    for each in (found, expected):
        each["view"].add_(1)  # It is still a view of the base.
    assert_same_results(found, expected)


def test_a_deep_copy_stays_on_the_device(device):
    assert_whole(copy.deepcopy(original := tensors(device)), device)
    assert_whole(original, device)


def test_a_pickle_loads_on_the_cpu(device):
    found = pickle.loads(pickle.dumps(tensors(device)))
    assert {each.device.type for each in found.values()} == {"cpu"}
    assert_same_results(found, tensors("cpu"))


@FORMATS
@pytest.mark.parametrize("source", ["cpu", "seqwire:0"])
@pytest.mark.parametrize("target", [None, "cpu", "seqwire:0"])
def test_a_file_loads_where_it_is_mapped(device, source, target, zipped):
    torch.save(tensors(source), file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    file.seek(0)
    assert_whole(torch.load(file, map_location=target, weights_only=True), target or "cpu")


def test_a_file_loads_without_seqwire(device, tmp_path):
    model = nn.GRU(3, 4).to(device)
    model(torch.ones(2, 3, device=device))
    torch.save({"model": model, **tensors(device)}, path := tmp_path / "saved.pt")
    script = """if True:
        import sys, torch
        sys.modules["seqwire"] = None
        found = torch.load(sys.argv[1], weights_only=False)
        print(found["view"].tolist(), found["model"](torch.ones(2, 3))[0].sum().item(), sep="\\n")
    """
    done = run_python("-c", script, path)
    assert done.returncode == 0, done.stderr
    view, total = done.stdout.splitlines()
    assert view == str(tensors("cpu")["view"].tolist())
    assert float(total) == pytest.approx(model.cpu()(torch.ones(2, 3))[0].sum().item())


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_training_resumes_from_a_checkpoint(device, tmp_path, fused, mapped):
    def start():
        model = nn.GRU(3, 4, 2, dropout=0.5).to(device)
        return model, torch.optim.AdamW(model.parameters(), 0.1, fused=fused)

    def step(model, optimizer):
        optimizer.zero_grad()
        model(torch.ones(5, 2, 3, device=device))[0].sum().backward()
        optimizer.step()
        return [each.detach().cpu() for each in model.parameters()]

    step(*(first := start()))
    state = [each.state_dict() for each in first], torch.seqwire.get_rng_state()
    torch.save(state, tmp_path / "state.pt")
    expected = step(*first)

    saved, random = torch.load(tmp_path / "state.pt", device if mapped else None)
    for each, own in zip(second := start(), saved, strict=True):
        each.load_state_dict(own)
    torch.seqwire.set_rng_state(random)
    assert_same_results(step(*second), expected)


def test_safetensors(device, tmp_path):
    def model(place):
        layers = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)).to(place)
        layers[1].weight = layers[0].weight
        return layers

    path, own = tmp_path / "saved.safetensors", tensors(device)
    with pytest.raises(RuntimeError, match="share memory"):
        safetensors.torch.save_file({"a": own["base"], "b": own["base"][1:]}, path)
    del own["view"]
    safetensors.torch.save_file(own, path)
    found = safetensors.torch.load_file(path)
    assert_same_results([own[name] for name in found], [*found.values()])

    safetensors.torch.save_model(first := model(device), path)
    safetensors.torch.load_model(second := model(device), path)
    assert_same_results([*second.parameters()], [*first.cpu().parameters()])
