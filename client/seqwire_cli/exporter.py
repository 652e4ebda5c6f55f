"""Writing a model of the transformers library as a model folder."""

import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from tqdm import tqdm

from seqwire._shared.checks import invalid, unsupported

OPSET = 18
GRAPH, WEIGHTS = "model.onnx", "model.onnx.data"
EXTRACTORS = ("Wav2Vec2FeatureExtractor", "ParakeetFeatureExtractor")
_FOR_TRAINING = "masked_spec_embed"
_EXPECTED = "a CTC model with its processor, such as facebook/wav2vec2-base-960h"


class _Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(*inputs).logits


def export(source: str, folder: Path) -> None:
    """The folder's files are replaced only once all the new ones are written."""
    folder.mkdir(parents=True, exist_ok=True)
    steps = tqdm(desc="loading", total=3, bar_format="{desc}: {bar} {elapsed}", disable=None)
    with steps, tempfile.TemporaryDirectory(dir=folder, prefix=".seqwire-") as name:
        model, extractor, tokenizer = _load(source)
        steps.set_description_str("tracing", refresh=False)
        steps.update()
        (traced := Path(name, "traced")).mkdir()
        _trace(model, extractor, traced / GRAPH)
        steps.set_description_str("writing", refresh=False)
        steps.update()
        (draft := Path(name, "draft")).mkdir()
        _write_settings(model.config, extractor, tokenizer, draft)
        del model
        # The exporter leaves each weight of a large model in a file of its own.
        graph = onnx.load(traced / GRAPH)
        (draft / WEIGHTS).touch()  # With the user's permissions: onnx would keep it private.
        onnx.external_data_helper.convert_model_to_external_data(graph, location=WEIGHTS)
        onnx.save(graph, draft / GRAPH)
        is_source = Path(source).resolve() == folder.resolve()
        for file in sorted(draft.iterdir()):
            if not (is_source and file.suffix == ".json" and (folder / file.name).exists()):
                file.replace(folder / file.name)
        steps.update()


def _load(source: str) -> tuple[Any, Any, Any]:
    transformers.logging.set_verbosity_error()
    try:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(source)
        if (kind := type(extractor).__name__) not in EXTRACTORS:
            raise unsupported(source, f"a model with a {kind}", f"a {' or a '.join(EXTRACTORS)}")
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        model, report = transformers.AutoModelForCTC.from_pretrained(
            source, dtype=torch.float32, output_loading_info=True
        )
    except (ImportError, OSError, TypeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise invalid(source, f"unreadable ({reason})", _EXPECTED) from error
    if missing := sorted(name for name in report["missing_keys"] if _FOR_TRAINING not in name):
        raise invalid(source, f"without {missing[0]}", "a model that was fine-tuned for CTC")
    return model.eval(), extractor, tokenizer


def _trace(model: Any, extractor: Any, path: Path) -> None:
    """A model of samples gets no mask: the server knows each length, and so can mask even a
    normalisation over time."""
    if extractor.model_input_names[0] == "input_values":
        inputs, time = {"input_values": torch.zeros(2, extractor.sampling_rate)}, "samples"
    else:
        mask = torch.arange(101) < torch.tensor([[101], [70]])
        features = torch.zeros(*mask.shape, extractor.feature_size)
        inputs, time = {"input_features": features, "attention_mask": mask.long()}, "steps"
    axes = {name: {0: "batch", 1: time} for name in inputs} | {"logits": {0: "batch", 1: "frames"}}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Logits(model).eval(),
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=["logits"],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )


def _write_settings(config: Any, extractor: Any, tokenizer: Any, folder: Path) -> None:
    """The alphabet is always a plain vocab.json, which needs no library to read."""
    ids = sorted(tokenizer.get_vocab().items(), key=lambda pair: pair[1])
    roles = [f"{role}_token" for role in ("unk", "bos", "eos", "pad", "word_delimiter")]
    special = {role: getattr(tokenizer, role, None) for role in roles}
    files = {
        "vocab.json": {token: index for token, index in ids if index < config.vocab_size},
        "tokenizer_config.json": {role: token and str(token) for role, token in special.items()},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, ensure_ascii=False, indent=2), "utf-8")
    config.to_json_file(folder / "config.json")
    extractor.to_json_file(folder / "preprocessor_config.json")
