"""Programs written against a release keep working, and what they stored still opens."""

import json
import pickle

import numpy as np
import pytest
import torch

import seqwire
from helpers.compare import TOLERANCE
from helpers.processes import ROOT, Server, run_python
from helpers.proxy import Proxy
from release import RELEASES, api, folder, pin, programs
from release.history import importing, source_of

# The recorded results are float32, after several steps of training on another processor.
STEPS_TOLERANCE = 10 * TOLERANCE["float32"]

of_the_first_release = pytest.mark.parametrize("version", ["0.1.0"], indirect=True)


@pytest.fixture(scope="module", params=RELEASES)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def values(version):
    return json.loads((folder(version) / "values.json").read_text())


@pytest.fixture(scope="module")
def source(version, tmp_path_factory):
    return source_of(version, tmp_path_factory.mktemp("release"))


def serving_options(version, backend):
    model = folder(version) / "served.safetensors"
    return "--listen", "127.0.0.1:0", "--backend", backend, "--model", f"toy={model}"


@pytest.fixture(scope="module")
def serving(version, backend):
    with Server(*serving_options(version, backend)) as running:
        yield running


@pytest.fixture(scope="module")
def old_server(version, source):
    with Server(*serving_options(version, "cpu"), env=importing(source)) as running:
        yield running


def check_programs(results, values):
    assert results.keys() == values["programs"].keys()
    for name, expected in values["programs"].items():
        np.testing.assert_allclose(results[name], expected, STEPS_TOLERANCE, err_msg=name)


def test_the_api_has_only_grown(version):
    released = json.loads((folder(version) / "api.json").read_text())
    assert list(api.breaks(released, api.describe())) == []


@pytest.mark.parametrize(
    ("present", "count"),
    [
        (lambda a, b=1, *, c=2: None, 0),
        (lambda a=0, b=1, d=3, c=2, *, e=4: None, 0),
        (lambda a, *, b=1, c=2: None, 1),
        (lambda a, d=3, b=1, *, c=2: None, 1),
        (lambda a, b=0, *, c=2: None, 1),
        (lambda a, b=1, *, c: None, 1),
        (lambda a, b=1, *, c=2, d: None, 1),
        (lambda x, b=1, *, c=2: None, 2),
    ],
)
def test_the_comparison_tells_growth_from_a_break(present, count):
    released = {"f": api._signature(lambda a, b=1, *, c=2: None)}
    assert len(list(api.breaks(released, {"f": api._signature(present)}))) == count
    assert list(api.breaks(released, {})) == ["f is gone"]


def test_a_released_checkpoint_loads_and_trains_on(gpu, version, values):
    expected = values["checkpoint"]
    layers, spare, optimizers = programs.every_part(gpu)
    parts = layers | spare | optimizers
    metadata = seqwire.load(folder(version) / "checkpoint.safetensors", **parts)
    assert repr(metadata) == expected["metadata"]
    assert {name: pin.lists(part.state_dict()) for name, part in parts.items()} == expected["state"]
    assert {name: repr(part) for name, part in optimizers.items()} == expected["settings"]
    losses = programs.train(gpu, layers, optimizers, 3)
    assert losses == pytest.approx(expected["next_losses"], STEPS_TOLERANCE)


def test_released_pickles_of_modules_load(server, version, values, monkeypatch):
    monkeypatch.setenv("SEQWIRE_ADDRESS", server.address)
    expected, modules = (
        values["modules"],
        torch.load(folder(version) / "modules.pt", weights_only=False),
    )
    assert {name: pin.lists(each.state_dict()) for name, each in modules.items()} == expected[
        "state"
    ]
    for name, output in pin.module_outputs(modules).items():
        assert type(modules[name]).__module__ == "seqwire.torch"
        np.testing.assert_allclose(output.detach(), expected["outputs"][name], TOLERANCE["float64"])
    for session in list(seqwire.torch._placement._defaults.values()):
        session.close()


@pytest.mark.parametrize("version", [*RELEASES][1:], indirect=True)
def test_a_released_model_folder_and_language_model_give_their_results(version, values):
    path, expected = folder(version) / "folder", values["folder"]
    results = pin.folder_results(path)
    assert results["scores"] == pytest.approx(expected["scores"])
    assert results["words"] == expected["words"] != []


def test_released_programs_and_a_released_model_give_their_results(serving, values):
    check_programs(programs.run_all(serving.address), values)


def test_the_released_client_works_with_this_server(serving, source, values):
    done = run_python(ROOT / "tests/release/programs.py", serving.address, env=importing(source))
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert results.pop("client").startswith(str(source))
    check_programs(results, values)


def test_this_client_works_with_the_released_server(old_server, version, values):
    with seqwire.connect(old_server.address) as gpu:
        assert gpu.info().version == version
    check_programs(programs.run_all(old_server.address), values)


def test_the_released_client_reads_todays_checkpoint(server, gpu, source, tmp_path):
    used, unused = seqwire.Linear(gpu, 2, 2), seqwire.Linear(gpu, 2, 2)
    adam = seqwire.Adam([used, unused], max_grad_norm=float("inf"))
    used.forward([1, 2], training=True).backward([3, 4])
    adam.step()
    seqwire.save(tmp_path / "new", metadata={"epoch": 1}, used=used, adam=adam)
    script = f"""if True:
        import seqwire
        gpu = seqwire.connect({server.address!r})
        layers = [seqwire.Linear(gpu, 2, 2), seqwire.Linear(gpu, 2, 2)]
        adam = seqwire.Adam(layers)
        metadata = seqwire.load({str(tmp_path / "new")!r}, used=layers[0], adam=adam)
        print(metadata, layers[0].state_dict()["bias"].tolist())
    """
    done = run_python("-c", script, env=importing(source))
    assert done.stdout == f"{{'epoch': 1}} {used.state_dict()['bias'].tolist()}\n", done.stderr


@of_the_first_release
def test_a_state_that_the_released_server_cannot_hold_asks_for_an_upgrade(gpu, old_server):
    adam = seqwire.Adam(seqwire.Linear(gpu, 2, 2))
    adam.step()
    with seqwire.connect(old_server.address) as old:
        layer = seqwire.Linear(old, 2, 2)
        with pytest.raises(seqwire.UnsupportedError, match=r"seqwire 0\.1\.0\. Upgrade the server"):
            seqwire.Adam(layer).load_state_dict(adam.state_dict())


@pytest.mark.parametrize("kind", [seqwire.Linear, seqwire.Embedding])
@of_the_first_release
def test_a_precision_that_the_released_server_would_ignore_asks_for_an_upgrade(old_server, kind):
    with seqwire.connect(old_server.address) as old:
        with pytest.raises(seqwire.UnsupportedError, match=r'precision="fast"\) needs a newer'):
            kind(old, 2, 2, precision="fast")
        assert kind(old, 2, 2, precision="exact").state_dict()["weight"].shape == (2, 2)


@of_the_first_release
def test_groups_that_the_released_server_would_ignore_ask_for_an_upgrade(old_server):
    with seqwire.connect(old_server.address) as old:
        groups = [{"params": seqwire.Linear(old, 2, 2), "lr": lr} for lr in (0.1, 0.2)]
        with pytest.raises(seqwire.UnsupportedError, match="several groups needs a newer server"):
            seqwire.Adam(groups)
        assert seqwire.Adam(groups[:1]).step().item() == 0


@of_the_first_release
def test_a_stream_that_the_released_server_cannot_resume_asks_for_an_upgrade(old_server):
    with Proxy(old_server.address) as proxy, seqwire.connect(proxy.address) as old:
        stream = old.recognize("toy")
        proxy.cut()
        with pytest.raises(seqwire.SessionLostError, match="Upgrade the server"):
            list(stream)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("_ctc", "Alignment Hypothesis Span"),
        ("_info", "Info Limits ModelInfo"),
        ("_matrix.arguments", "Int32Pair MatrixElement"),
        ("_matrix.matrix", "MatrixDim"),
        ("_profile", "OperationProfile Profile"),
        ("_recognize", "Transcript"),
        ("_rnn", "RnnBackendState RnnSlot"),
    ],
)
def test_pickled_values_find_their_classes_where_the_first_release_had_them(module, names):
    for name in names.split():
        assert pickle.loads(f"cseqwire.{module}\n{name}\n.".encode()) is getattr(seqwire, name)
