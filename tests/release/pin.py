"""Pins the imported version of seqwire: run `python -m release.pin` once, at its release."""

import itertools
import json
import shutil
import tempfile
from pathlib import Path

import torch

import seqwire
import seqwire.torch
from helpers.acoustic import RATE, Tiny, timed_words, wav2vec2
from helpers.ngrams import write_arpa
from helpers.processes import Server
from release import api, folder, programs
from seqwire import text

WORDS = "A", "B", "CAB", "FED"


def write_checkpoint(gpu, path):
    gpu.seed(3)
    layers, spare, optimizers = programs.every_part(gpu)
    adam, sgd = optimizers.values()
    adam.lr, adam.betas, adam.weight_decay, adam.decoupled = 0.01, (0.8, 0.9), 0.125, True
    adam.max_grad_norm, sgd.max_grad_norm, sgd.lr, sgd.momentum = float("inf"), 0.5, 0.05, 0.75
    programs.train(gpu, layers, optimizers, 2)
    parts = layers | spare | optimizers
    metadata = {"epoch": 2, "name": "données 語", "best": float("inf")}
    seqwire.save(path, metadata=metadata, **parts)
    return {
        "metadata": repr(metadata),
        "state": {name: lists(part.state_dict()) for name, part in parts.items()},
        "settings": {name: repr(part) for name, part in optimizers.items()},
        "next_losses": programs.train(gpu, layers, optimizers, 3),
    }


def write_served_model(gpu, path):
    gpu.seed(4)
    rnn = seqwire.Rnn(gpu, "lstm", programs.FEATURES, 6, num_layers=2, precision="exact")
    head = seqwire.Linear(gpu, 6, programs.CLASSES)
    for layer in (rnn, head):
        for name, parameter in layer.parameters().items():
            parameter *= 0 if "bias" in name else 6  # So that the best class changes.
    seqwire.save(path, metadata={"blank": 3}, rnn=rnn, head=head)


def write_modules(gpu, path):
    torch.manual_seed(5)
    ours, options = seqwire.torch, {"session": gpu, "dtype": torch.float64}
    modules = {
        "lstm": ours.LSTM(3, 4, 2, bidirectional=True, proj_size=2, **options),
        "gru": ours.GRU(3, 2, batch_first=True, **options),
        "rnn": ours.RNN(3, 2, nonlinearity="relu", bias=False, **options),
        "ctc": ours.CTCLoss(blank=2, reduction="sum", zero_infinity=True, session=gpu),
    }
    torch.save(modules, path)
    return {
        "state": {name: lists(module.state_dict()) for name, module in modules.items()},
        "outputs": lists(module_outputs(modules)),
    }


def write_model_folder(gpu, path):
    """An exported model, with a saved language model."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(Tiny(Path(scratch), wav2vec2).folder, path)
        write_arpa(arpa := Path(scratch, "words.arpa"), 6, words=WORDS)
        text.LanguageModel(gpu, arpa).save(path / "words.lm")
    return folder_results(path)


def folder_results(path):
    options = "--listen=127.0.0.1:0", "--backend=cpu", f"--model=asr={path}"
    with Server(*options) as server, seqwire.connect(server.address) as gpu:
        lm = text.LanguageModel(gpu, path / "words.lm")
        segments = gpu.model("asr").transcribe(programs.signal(RATE) / 4, sample_rate=RATE)
        return {
            "scores": [lm.score(" ".join(each)) for each in itertools.permutations(WORDS, 2)],
            "words": [list(each) for each in timed_words(segments)],
        }


def module_outputs(modules):
    x = torch.tensor(programs.signal(4, 2, 3)).double()
    outputs = {name: modules[name](x)[0] for name in ("lstm", "gru", "rnn")}
    labels = torch.tensor([[0, 1], [1, 1]])
    return outputs | {"ctc": modules["ctc"](x.log_softmax(2), labels, [4, 2], [2, 2])}


def lists(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


def _write(path, table):
    """An entry a line."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    (home := folder(seqwire.__version__)).mkdir()
    _write(home / "api.json", api.describe())
    with seqwire.local("cpu") as gpu:
        write_served_model(gpu, model := home / "served.safetensors")
        values = {
            "checkpoint": write_checkpoint(gpu, home / "checkpoint.safetensors"),
            "modules": write_modules(gpu, home / "modules.pt"),
            "folder": write_model_folder(gpu, home / "folder"),
        }
    with Server("--listen=127.0.0.1:0", "--backend=cpu", f"--model=toy={model}") as server:
        values["programs"] = programs.run_all(server.address)
    _write(home / "values.json", values)


if __name__ == "__main__":
    main()
