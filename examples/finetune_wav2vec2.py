"""Fine-tune wav2vec2 with transformers' own classes. Only the device is seqwire's.

Start `seqwire serve`, then run this on a folder of recordings, each beside a .txt file of the same
name with what is said in it.
"""

import argparse
import sys
from pathlib import Path

import av
import numpy as np
import torch
from transformers import (
    Wav2Vec2ForCTC,
    Wav2Vec2Processor,
    get_linear_schedule_with_warmup,
    set_seed,
)

import seqwire.torch


def read_audio(path: Path, rate: int) -> np.ndarray:
    resampler = av.AudioResampler("flt", "mono", rate)
    with av.open(path) as file:
        frames = [
            each for frame in [*file.decode(audio=0), None] for each in resampler.resample(frame)
        ]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def read_folder(folder: Path, rate: int) -> list[tuple[np.ndarray, str]]:
    """The model's alphabet is in capitals."""
    return [
        (read_audio(path, rate), " ".join(text.read_text("utf-8-sig").upper().split()))
        for path in sorted(folder.iterdir())
        if path.suffix != ".txt" and (text := path.with_suffix(".txt")).is_file()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h", help="a name or a folder")
    parser.add_argument("--save", type=Path, help="a folder for the tuned model")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--lr", type=float, default=3e-5)
    parser.add_argument("--device", default="seqwire", help="or one of PyTorch's own")
    options = parser.parse_args()

    device = seqwire.torch.device() if options.device == "seqwire" else options.device
    set_seed(0)
    processor = Wav2Vec2Processor.from_pretrained(options.model)
    model = Wav2Vec2ForCTC.from_pretrained(
        options.model,
        ctc_loss_reduction="mean",
        ctc_zero_infinity=True,
        use_kernels=False,  # The hub's kernels are for devices in this process.
    ).to(device)
    model.freeze_feature_encoder()
    rate = processor.feature_extractor.sampling_rate
    if not (clips := read_folder(options.folder, rate)):
        sys.exit(f"{options.folder} has no recording beside a .txt file of the same name")

    def collate(batch: list[tuple[np.ndarray, str]]) -> dict[str, torch.Tensor]:
        audio, texts = map(list, zip(*batch, strict=True))
        inputs = processor.feature_extractor(
            audio, sampling_rate=rate, padding=True, return_tensors="pt"
        )
        labels = processor.tokenizer(texts, padding=True, return_tensors="pt")
        return {**inputs, "labels": labels.input_ids.masked_fill(labels.attention_mask == 0, -100)}

    loader = torch.utils.data.DataLoader(clips, options.batch, shuffle=True, collate_fn=collate)
    adam = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], options.lr)
    steps = options.epochs * len(loader)
    schedule = get_linear_schedule_with_warmup(adam, steps // 10, steps)
    model.train()
    for epoch in range(options.epochs):
        total = torch.zeros((), device=device)
        for batch in loader:
            loss = model(**{name: each.to(device) for name, each in batch.items()}).loss
            adam.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            adam.step()
            schedule.step()
            total += loss.detach()
        print(f"epoch {epoch + 1}: loss {total.item() / len(loader):.4f}", flush=True)

    if options.save:
        model.save_pretrained(options.save)
        processor.save_pretrained(options.save)


if __name__ == "__main__":
    main()
