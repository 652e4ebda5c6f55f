"""`save` and `load`."""

import contextlib
import errno
import itertools
import json
import os
import struct
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import seqwire
from helpers.compare import assert_same, refused
from helpers.processes import Server, run_python
from seqwire.v1.compute_pb2 import Command


def build(gpu, outputs=4, optimizer=seqwire.Adam, **settings):
    rnn = seqwire.Rnn(gpu, "lstm", 3, 5, num_layers=2, dropout=0.3)
    head = seqwire.Linear(gpu, 5, outputs)
    parts = {"rnn": rnn, "dropout": seqwire.Dropout(gpu), "head": head}
    return parts | {"optimizer": optimizer([rnn, head], **settings)}


def train(parts):
    for x in np.random.default_rng(1).standard_normal((3, 6, 2, 3)):
        runs = []
        for name in ["rnn", "dropout", "head"]:
            runs.append(parts[name].forward(runs[-1].y if runs else x, training=True))
        dy = runs[-1].y
        for run in reversed(runs):
            dy = run.backward(dy).x
        parts["optimizer"].step()


def state(parts):
    return {(n, k): v for n, part in parts.items() for k, v in part.state_dict().items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def saved(gpu, path):
    parts = build(gpu)
    train(parts)
    seqwire.save(path, **parts)
    return parts


@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [(seqwire.Adam, {"betas": (0.5, 0.6)}), (seqwire.Sgd, {"momentum": 0.9})],
)
def test_training_resumes_to_the_same_bytes(gpu, server, path, optimizer, settings):
    parts = build(gpu, optimizer=optimizer, lr=0.05, max_grad_norm=0.5, **settings)
    train(parts)
    seqwire.save(path, metadata={"epoch": np.int64(3), "note": "é"}, **parts)
    train(parts)
    with seqwire.connect(server.address) as other:
        resumed = build(other, optimizer=optimizer)
        assert seqwire.load(path, **resumed) == {"epoch": 3, "note": "é"}
        train(resumed)
        assert_same(state(resumed), state(parts))


def test_load_restores_the_dropout_sequence(gpu, saved, path):
    def outputs():
        x = np.ones((6, 2, 3))
        return {n: saved[n].forward(x, training=True).y for n in ["rnn", "dropout"]}

    first = outputs()
    gpu.seed(9)
    seqwire.load(path, **saved)
    assert_same(outputs(), first)


def test_some_parts_load_into_layers_of_another_type(gpu, saved, path):
    head = seqwire.Linear(gpu, 5, 4, dtype="float64")
    assert seqwire.load(str(path), head=head) == {}
    np.testing.assert_array_equal(head.state_dict()["bias"], saved["head"].state_dict()["bias"])


@pytest.mark.parametrize(
    ("argument", "change"),
    [
        ("head.out_features", lambda gpu: build(gpu, outputs=9)),
        ("optimizer", lambda gpu: build(gpu, optimizer=seqwire.Sgd)),
        ("tail", lambda gpu: build(gpu) | {"tail": seqwire.Dropout(gpu)}),
        ("state", lambda gpu: build(gpu) | {"optimizer": seqwire.Adam(seqwire.Linear(gpu, 5, 4))}),
    ],
)
def test_a_mismatch_changes_nothing(gpu, saved, path, argument, change):
    parts = change(gpu)
    before = state(parts)
    with refused(argument):
        seqwire.load(path, **parts)
    assert_same(state(parts), before)


@pytest.mark.parametrize(
    ("argument", "weights"),
    [
        ("state", {"weight": np.ones((4, 5))}),
        ("state", {"weight": np.ones((4, 5)), "bias": np.ones(4), "gain": 1}),
        ("bias.shape", {"weight": np.ones((4, 5)), "bias": np.ones(1)}),
    ],
)
def test_a_state_dict_that_does_not_fit_changes_nothing(gpu, argument, weights):
    layer = seqwire.Linear(gpu, 5, 4)
    before = layer.state_dict()
    with refused(argument):
        layer.load_state_dict(weights)
    assert_same(layer.state_dict(), before)


def test_a_state_dict_may_be_made_of_the_layers_own_parameters(gpu):
    rnn = seqwire.Rnn(gpu, "lstm", 3, 5)
    before, own = rnn.state_dict(), rnn.parameters()
    swap = {"bias_ih_l0": "bias_hh_l0", "bias_hh_l0": "bias_ih_l0"}
    rnn.load_state_dict({name: own[swap.get(name, name)] for name in own})
    assert_same(rnn.state_dict(), {name: before[swap.get(name, name)] for name in own})


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[:40], id="cut in the header"),
        pytest.param(lambda data: data[:-1], id="a byte short"),
        pytest.param(lambda data: data.replace(b"seqwire.parts", b"seqwire.party"), id="no parts"),
        pytest.param(lambda data: data.replace(b"beta1", b"beta9"), id="unknown setting"),
        pytest.param(lambda data: safetensors.numpy.save({"a": np.ones(1)}), id="foreign"),
    ],
)
def test_a_damaged_file_is_named_and_changes_nothing(gpu, saved, path, damage):
    path.write_bytes(damage(path.read_bytes()))
    parts = build(gpu)
    before = state(parts)
    with refused(str(path)):
        seqwire.load(path, **parts)
    assert_same(state(parts), before)


def test_a_missing_file_or_folder_is_named(saved, tmp_path):
    for function in [seqwire.save, seqwire.load]:
        with pytest.raises(FileNotFoundError, match="absent/model"):
            function(tmp_path / "absent" / "model", **saved)


def test_a_failed_save_leaves_the_old_file_alone(saved, path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    train(saved)
    with refused("metadata"):
        seqwire.save(path, metadata={"what": object()}, **saved)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        seqwire.save(path, **saved)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_a_link_and_the_files_mode(saved, path):
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    seqwire.save(link, metadata={"new": True}, **saved)
    assert seqwire.load(path) == {"new": True}
    assert path.stat().st_mode & 0o777 == 0o600


# Format 1, spelled out: files like this one must load for ever.
PARTS = {
    "embedding": {
        "kind": "embedding",
        "arguments": {
            "num_embeddings": 2, "embedding_dim": 1, "padding_idx": None, "dtype": "float32",
        },
        "random_state": "0000000000000001",
    },
    "rnn": {
        "kind": "rnn",
        "arguments": {
            "cell": "lstm", "input_size": 1, "hidden_size": 5, "num_layers": 1,
            "bidirectional": False, "bias": "single", "dropout": 0.0, "batch_first": False,
            "dtype": "float32", "precision": "fast", "engine": "auto",
        },
        "random_state": "0000000000000002",
    },
    "dropout": {"kind": "dropout", "arguments": {"p": 0.5}, "random_state": "fedcba9876543210"},
    "head": {
        "kind": "linear",
        "arguments": {"in_features": 5, "out_features": 2, "bias": False, "dtype": "float32"},
        "random_state": "0000000000000003",
    },
    "adam": {
        "kind": "adam",
        "arguments": {
            "lr": 0.25, "weight_decay": 0.5, "decoupled": True, "max_grad_norm": None,
            "beta1": 0.5, "beta2": 0.75, "eps": 0.125,
        },
    },
    "sgd": {
        "kind": "sgd",
        "arguments": {
            "lr": 0.5, "weight_decay": 0.0, "decoupled": False, "max_grad_norm": 2.0,
            "momentum": 0.25,
        },
    },
}  # fmt: skip
SHAPES = {
    "embedding.weight": (2, 1),
    "rnn.weight_ih_l0": (20, 1),
    "rnn.weight_hh_l0": (20, 5),
    "rnn.bias_ih_l0": (20,),
    "head.weight": (2, 5),
    "adam.steps": (),
    "adam.0.exp_avg": (2, 5),
    "adam.0.exp_avg_sq": (2, 5),
    "sgd.steps": (),
    "sgd.0.momentum_buffer": (2, 1),
}


def write_by_hand(path, rng, version="1"):
    metadata = {
        "seqwire.format_version": version,
        "seqwire.parts": json.dumps(PARTS),
        "seqwire.metadata": '{"epoch": 7}',
    }
    header, data, arrays = {"__metadata__": metadata}, b"", {}
    for name, shape in SHAPES.items():
        code, dtype = ("F32", "<f4") if shape else ("I64", "<i8")
        arrays[name] = np.asarray(rng.integers(1, 99, shape), dtype)
        span = [len(data), len(data := data + arrays[name].tobytes())]
        header[name] = {"dtype": code, "shape": shape, "data_offsets": span}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return arrays


def test_format_1_is_read_and_written(gpu, rng, path):
    arrays = write_by_hand(path, rng)
    parts = {
        "embedding": seqwire.Embedding(gpu, 2, 1),
        "rnn": seqwire.Rnn(gpu, "lstm", 1, 5, bias="single"),
        "dropout": seqwire.Dropout(gpu),
        "head": seqwire.Linear(gpu, 5, 2, bias=False),
    }
    parts |= {"adam": seqwire.Adam(parts["head"]), "sgd": seqwire.Sgd(parts["embedding"])}
    assert seqwire.load(path, **parts) == {"epoch": 7}
    assert_same({".".join(key): value for key, value in state(parts).items()}, arrays)

    seqwire.save(path, **parts)
    assert_same(safetensors.numpy.load_file(path), arrays)
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata()["seqwire.format_version"] == "1"
        written = json.loads(file.metadata()["seqwire.parts"])
    assert written["rnn"]["arguments"].pop("proj_size") == 0  # A file may leave it out.
    assert written == PARTS


def test_a_newer_format_is_refused(gpu, rng, path):
    write_by_hand(path, rng, version="2")
    with refused(str(path), "UNIMPLEMENTED", seqwire.UnsupportedError):
        seqwire.load(path, dropout=seqwire.Dropout(gpu))


def data_start(data):
    return 8 + struct.unpack("<Q", data[:8])[0]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: data[: len(data) // 2].ljust(len(data), b"\0"), id="half zeros"),
        pytest.param(lambda data: data[: data_start(data)].ljust(len(data), b"\xff"), id="0xff"),
        pytest.param(lambda data: data[:-1] + bytes([data[-1] ^ 1]), id="one bit"),
        pytest.param(lambda data: data.replace(b"0.001", b"0.901"), id="a setting"),
        pytest.param(lambda data: data.replace(b'"F32"', b'"I32"', 1), id="a type"),
    ],
)
def test_damage_that_keeps_the_files_form_is_found(gpu, path, damage):
    def parts():
        layer = seqwire.Linear(gpu, 50, 40)
        return {"layer": layer, "adam": seqwire.Adam(layer)}

    first = parts()
    first["layer"].forward(np.ones(50), training=True).backward(np.ones(40))
    first["adam"].step()
    seqwire.save(path, **first)
    path.write_bytes(damage(path.read_bytes()))
    before = state(second := parts())
    with refused(str(path)) as caught:
        seqwire.load(path, **second)
    assert "checksum" in str(caught.value)
    assert_same(state(second), before)


def test_a_checkpoint_edited_with_the_safetensors_library_loads(gpu, path):
    seqwire.save(path, layer=(layer := seqwire.Linear(gpu, 3, 2)))
    with safetensors.safe_open(path, "np") as file:
        header = file.metadata() | {"seqwire.metadata": '{"halved": true}'}
    halved = {name: array / 2 for name, array in safetensors.numpy.load_file(path).items()}
    safetensors.numpy.save_file(halved, path, header)
    assert seqwire.load(path, layer=layer) == {"halved": True}
    assert_same(layer.state_dict(), {name: halved[f"layer.{name}"] for name in ("weight", "bias")})


def test_ctrl_c_in_a_load_leaves_no_mixture(gpu, path, monkeypatch):
    saved, parts = ({"a": seqwire.Linear(gpu, 300, 900), **build(gpu, lr=lr)} for lr in (0.5, 0.1))
    seqwire.save(path, **saved)
    send, commands = gpu._link.send_encoded, itertools.count()

    def interrupted(command, *others, **options):
        if Command.FromString(command).call.operation == "copy" and next(commands) == 2:
            raise KeyboardInterrupt
        send(command, *others, **options)

    monkeypatch.setattr(gpu._link, "send_encoded", interrupted)
    with pytest.raises(KeyboardInterrupt):
        seqwire.load(path, **parts)
    assert_same(state(parts), state(saved))
    assert parts["optimizer"].lr == 0.5


def test_infinity_and_nan_come_back_from_valid_json(gpu, path):
    def not_json(constant):
        pytest.fail(f"{constant} is not JSON")

    metadata = {"best": np.inf, "losses": [1.5, np.float32("nan")], "deep": {1: (-np.inf, None)}}
    seqwire.save(path, metadata=metadata, **build(gpu, max_grad_norm=np.inf))
    with safetensors.safe_open(path, "np") as file:
        for text in file.metadata().values():
            json.loads(text, parse_constant=not_json)
    loaded = seqwire.load(path, **(parts := build(gpu)))
    assert repr(loaded) == "{'best': inf, 'losses': [1.5, nan], 'deep': {'1': [-inf, None]}}"
    assert parts["optimizer"].max_grad_norm == np.inf


def test_what_fits_a_quota_can_be_loaded_within_it(backend, path):
    options = "--listen", "127.0.0.1:0", "--backend", backend, "--session-memory", "64MiB"
    with Server(*options) as small, seqwire.connect(small.address) as gpu:
        layer = seqwire.Linear(gpu, 1024, 3000)
        parts = {"layer": layer, "adam": seqwire.Adam(layer)}
        seqwire.save(path, **parts)
        saved, moments = state(parts), parts["adam"].state_dict()
        layer.gradients()["weight"].copy_from(1)
        parts["adam"].step()
        seqwire.load(path, **parts)
        parts["adam"].load_state_dict(moments)
        assert_same(state(parts), saved)

        layer.parameters()["bias"].copy_from(before := 5)
        parts["adam"].lr = 0.5
        filling = gpu.zeros(((64 << 20) - gpu.info().session_bytes - (1 << 16)) // 4)
        with contextlib.suppress(seqwire.OutOfMemoryError):  # A GPU needs room for one piece.
            seqwire.load(path, **parts)
            before = None
        filling.free()
        assert (layer.state_dict()["bias"] == (before or saved["layer", "bias"])).all()
        assert parts["adam"].lr == (0.5 if before else 1e-3)


def test_saving_holds_no_copy_of_the_file(gpu, path):
    layer = seqwire.Linear(gpu, 4096, 4096)
    tracemalloc.start()
    seqwire.save(path, layer=layer)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4
    assert_same(
        safetensors.numpy.load_file(path), {f"layer.{k}": v for k, v in layer.state_dict().items()}
    )


def test_a_full_disk_is_named_and_the_session_goes_on(server, path):
    script = f"""if True:
        import resource, seqwire
        layer = seqwire.Linear(seqwire.connect({server.address!r}), 1000, 1000)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            seqwire.save({str(path)!r}, layer=layer)
        except OSError as error:
            print(error.strerror, error.filename, len(layer.state_dict()))
    """
    done = run_python("-c", script)
    assert done.stdout == f"File too large {path} 2\n", done.stderr
    assert list(path.parent.iterdir()) == []


def test_a_folder_is_named_as_one(saved, tmp_path):
    for function in [seqwire.save, seqwire.load]:
        with pytest.raises(IsADirectoryError, match=tmp_path.name):
            function(tmp_path, **saved)


def test_names_from_a_file_reach_an_error_as_text(gpu, path):
    seqwire.save(path, **{"a\n\x1b[2J\u2028é": seqwire.Dropout(gpu)})
    with refused("other") as caught:
        seqwire.load(path, other=seqwire.Dropout(gpu))
    assert str(caught.value).endswith(r"one of its parts: a\n\x1b[2J\u2028é")
