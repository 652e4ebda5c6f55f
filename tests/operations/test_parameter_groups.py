"""Optimisers with several parameter groups, against PyTorch in float64."""

import numpy as np
import pytest
import torch

import seqwire
from helpers.compare import TOLERANCE, assert_close, refused
from seqwire._shared.wire import DTYPES
from seqwire.v1.compute_pb2 import Command

SHAPES = [[(17, 33), ()], [], [(0, 3)], [(20_001,), (5,)]]  # By group.
OPTIONS = {
    "Adam": [{"lr": 0.3, "betas": (0.5, 0.7)}, {}, {}, {"weight_decay": 0.2, "eps": 0.1}],
    "AdamW": [{"weight_decay": 0.0}, {}, {"lr": 9.0}, {"lr": 0.02}],
    "SGD": [{"momentum": 0.9}, {}, {}, {"lr": 0.5, "weight_decay": 0.0}],
}


def new_groups(gpu, name="Adam"):
    rng = np.random.default_rng(1)
    return [
        {"params": [(gpu.tensor(rng.uniform(1, 2, s)), gpu.zeros(s, "float64")) for s in shapes]}
        | options
        for shapes, options in zip(SHAPES, OPTIONS[name], strict=True)
    ]


def pairs_of(groups):
    return [pair for group in groups for pair in group["params"]]


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("max_grad_norm", [None, 20.0])
@pytest.mark.parametrize("recorded", [False, True])
def test_groups_follow_pytorch(gpu, rng, name, max_grad_norm, recorded):
    groups, defaults = new_groups(gpu, name), {"lr": 0.1, "weight_decay": 0.05}
    twins = [g | {"params": [torch.tensor(v.numpy()) for v, _ in g["params"]]} for g in groups]
    reference = getattr(torch.optim, name)(twins, **defaults)
    kind = seqwire.Sgd if name == "SGD" else seqwire.Adam
    optimizer = kind(groups, decoupled=name == "AdamW", max_grad_norm=max_grad_norm, **defaults)
    pairs, values = pairs_of(groups), pairs_of(twins)
    if recorded:
        with gpu.record() as program:
            norm = optimizer.step()
    for step in range(5):
        for index, (value, (_, gradient)) in enumerate(zip(values, pairs, strict=True)):
            value.grad = None
            if index != step:  # Each value misses one step.
                value.grad = torch.tensor(rng.standard_normal(value.shape))
                gradient.copy_from(value.grad)
        for each in optimizer, reference:
            each.param_groups[0]["lr"] *= 0.8
            each.param_groups[-1].update(weight_decay=0.1 * step)
        expected = torch.nn.utils.clip_grad_norm_(values, max_grad_norm or np.inf)
        reference.step()
        if recorded:
            program.run()
        else:
            norm = optimizer.step()
        assert norm.item() == pytest.approx(expected.item(), rel=TOLERANCE["float64"])
    for twin, (value, gradient) in zip(values, pairs, strict=True):
        assert_close(value, twin.numpy(), TOLERANCE["float64"])
        assert not gradient.numpy().any()


def test_a_gradient_that_is_not_finite_stops_every_group(gpu):
    adam = seqwire.Adam(groups := new_groups(gpu))
    before = [value.numpy() for value, _ in pairs_of(groups)]
    for index, (_, gradient) in enumerate(pairs_of(groups)):
        gradient.copy_from(1.0 if index else np.inf)
    assert adam.step().item() == np.inf
    np.testing.assert_equal([value.numpy() for value, _ in pairs_of(groups)], before)


def test_settings_are_read_and_assigned_by_group_or_for_all(gpu):
    layers = seqwire.Linear(gpu, 2, 2), seqwire.Linear(gpu, 2, 2)
    adam = seqwire.Adam([{"params": layers[0]}, {"params": iter(layers[1:]), "lr": 0.5}], eps=0.1)
    first, second = adam.param_groups
    defaults = {"lr": 1e-3, "weight_decay": 0, "decoupled": False, "betas": (0.9, 0.999)}
    assert first == defaults | {"eps": 0.1}
    assert (second["lr"], adam.eps) == (0.5, 0.1)
    with pytest.raises(seqwire.InvalidArgumentError, match="lr is not the same in all groups"):
        adam.lr *= 2
    adam.lr, second["betas"] = 0.25, (0.1, 0.2)
    assert (first["lr"], second["lr"], first["betas"][0], second["betas"][0]) == (
        0.25,
        0.25,
        0.9,
        0.1,
    )
    for name, value, argument in [
        ("lr", -1, "lr"),
        ("betas", 3, "betas"),
        ("momentum", 0.9, "momentum"),
        ("max_grad_norm", 1, "max_grad_norm"),
    ]:
        with refused(argument):
            first[name] = value
    with pytest.raises(seqwire.UnsupportedError, match="a change of lr"), gpu.record():
        first["lr"] = 0.1
    plain = seqwire.Sgd(layers)
    plain.param_groups[0]["lr"] = 0.75
    assert plain.lr == 0.75


@pytest.mark.parametrize(
    ("second", "argument"),
    [
        (lambda _, b: {"params": b, "lr": -1}, "parts[1].lr"),
        (lambda _, b: {"params": b, "max_grad_norm": 1}, "parts[1].max_grad_norm"),
        (lambda _, b: {"params": b, "learning_rate": 1}, "parts[1].learning_rate"),
        (lambda _, b: {"params": [b, 3]}, "parts[1].params[1]"),
        (lambda *_: {"lr": 1}, "parts[1].params"),
        (lambda _, b: b, "parts[1]"),
        (lambda a, _: {"params": a}, "value[2]"),
    ],
)
def test_bad_groups_are_refused(gpu, second, argument):
    a, b = seqwire.Linear(gpu, 2, 2), seqwire.Linear(gpu, 2, 2)
    with refused(argument):
        seqwire.Adam([{"params": a}, second(a, b)]).step().item()


@pytest.mark.parametrize(
    ("rows", "argument"),
    [
        ([[1, 0.1, 0, 0, 0]], "groups"),
        ([[2, 0.1, 0, 0, 0], [1, 0.1, 0, 0, 0]], "groups"),
        ([[3, 0.1, 0, 0, 0], [-1, 0.1, 0, 0, 0]], "groups[1].size"),
        ([[1.5, 0.1, 0, 0, 0]], "groups[0].size"),
        ([[np.nan, 0.1, 0, 0, 0]], "groups[0].size"),
        ([[2, np.inf, 0, 0, 0]], "groups[0].lr"),
        ([[2, 0.1, 0, 0.5, 0]], "groups[0].decoupled"),
        ([[2, 0.1, 0, 0]], "groups.shape"),
        (np.zeros((0, 5)), "len(groups)"),
    ],
)
def test_the_server_checks_a_table_of_groups(gpu, rows, argument):
    sgd, table = seqwire.Sgd(seqwire.Linear(gpu, 2, 2)), np.array(rows, np.float64)
    literal = {"dtype": DTYPES.number("float64"), "shape": table.shape, "data": table.tobytes()}
    step = {"optimizer": sgd._id, "sgd": {}, "result_norm": 1000, "groups": {"literal": literal}}
    gpu._link.send(Command(optimizer_step=step))
    with refused(argument):
        gpu.sync()


def test_a_checkpoint_restores_each_groups_settings_and_state(gpu, tmp_path):
    def step(adam, groups):
        for _, gradient in pairs_of(groups):
            gradient.copy_from(0.5)
        adam.step()

    saved = seqwire.Adam(ours := new_groups(gpu), max_grad_norm=np.inf)
    step(saved, ours)
    saved.param_groups[3]["lr"] = 0.07
    seqwire.save(path := tmp_path / "adam", adam=saved)
    theirs = [
        {"params": [(v.contiguous(), g.contiguous()) for v, g in each["params"]]} for each in ours
    ]
    seqwire.load(path, adam=(loaded := seqwire.Adam(theirs)))
    assert (loaded.param_groups, loaded.max_grad_norm) == (saved.param_groups, np.inf)
    step(saved, ours)
    step(loaded, theirs)
    for (a, _), (b, _) in zip(pairs_of(ours), pairs_of(theirs), strict=True):
        np.testing.assert_array_equal(a.numpy(), b.numpy())

    with refused("adam.groups"):
        seqwire.load(path, adam=(whole := seqwire.Adam(pairs_of(theirs))))
    seqwire.save(path, adam=whole)
    with refused("adam.groups"):
        seqwire.load(path, adam=loaded)
