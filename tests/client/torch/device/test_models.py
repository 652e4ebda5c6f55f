"""Whole models on the device, with no fallback, against the CPU in float64."""

import copy

import pytest
import torch

import ctc_models

NO_CHANCE = dict.fromkeys(
    [f"{part}_dropout" for part in ("hidden", "activation", "attention", "final")], 0.0
) | {"mask_time_prob": 0.0}
SMALL_WAV2VEC2 = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 96,
    "conv_dim": [24] * 7,
}
# Each with fewer channels and layers than usual, and the shape of its batch.
MODELS = {
    "deep speech 2": (lambda: ctc_models.DeepSpeech2(24, 2, 4), (3, 80, 60)),
    "crnn": (lambda: ctc_models.Crnn(4, 24), (3, 32, 80)),
    "wav2vec2": (lambda: ctc_models.Wav2Vec2(**SMALL_WAV2VEC2, **NO_CHANCE), (3, 9000)),
    "conformer": (lambda: ctc_models.Conformer(32, 2, dropout=0), (3, 80, 90)),
}
every_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(autouse=True)
def no_tf32():
    """The CPU, whose error is the measure, has none."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def batch(shape, seed=0):
    torch.manual_seed(seed)
    lengths = torch.linspace(shape[-1], shape[-1] // 2, shape[0]).long()
    return torch.randn(shape), lengths, torch.randint(1, ctc_models.CLASSES, (shape[0], 4))


def results(model, shape, device, dtype=torch.float32, autocast=None):
    """For a few batches: the losses, and all gradients and buffers end to end."""
    model, found = copy.deepcopy(model).to(device, dtype), []
    for seed in range(3):
        x, lengths, labels = batch(shape, seed)
        with torch.autocast(torch.device(device).type, autocast, enabled=bool(autocast)):
            loss = ctc_models.loss(model, x.to(device, dtype), lengths, labels.to(device))
        gradients = torch.autograd.grad(loss, [*model.parameters()], materialize_grads=True)
        parts = [loss], gradients, [*model.buffers(), loss.new_ones(1)]
        found.append([torch.cat([x.detach().cpu().double().flatten() for x in p]) for p in parts])
    return [torch.cat(each) for each in zip(*found, strict=True)]


def errors(found, truth):
    return torch.stack([(a - b).norm() / b.norm() for a, b in zip(found, truth, strict=True)])


@every_model
def test_losses_and_gradients(device, name):
    torch.manual_seed(0)
    model, shape = MODELS[name][0](), MODELS[name][1]
    truth = results(model, shape, "cpu", torch.float64)
    assert errors(results(model, shape, device, torch.float64), truth).max() < 1e-11
    for autocast in (None, torch.bfloat16):
        ours, theirs = (
            errors(results(model, shape, place, autocast=autocast), truth)
            for place in (device, "cpu")
        )
        # A few numbers can come out exact by chance, so PyTorch is allowed half a rounding.
        rounding = torch.finfo(autocast or torch.float32).eps / 2
        assert (ours <= 2 * theirs.clamp(min=rounding)).all(), f"{autocast}: {ours}, {theirs}"


@every_model
@pytest.mark.parametrize("autocast", [False, True])
def test_training_waits_only_for_the_loss(gpu, device, name, autocast):
    torch.manual_seed(0)
    model, shape = MODELS[name][0](), MODELS[name][1]
    if name == "wav2vec2":  # With its dropout and masking.
        model = ctc_models.Wav2Vec2(**SMALL_WAV2VEC2, mask_time_length=2)
    adam = torch.optim.AdamW(model.to(device).parameters(), lr=3e-3)
    x, lengths, labels = batch(shape)
    before, losses = gpu._link.traffic.round_trips, []
    for _ in range(8):
        with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
            loss = ctc_models.loss(model, x.to(device), lengths, labels.to(device))
        adam.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        adam.step()
        losses.append(loss.item())
    assert gpu._link.traffic.round_trips - before == len(losses)
    assert losses[-1] < 0.8 * losses[0]
