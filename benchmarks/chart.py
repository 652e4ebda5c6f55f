"""The README's chart of training steps."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

PATH = Path(__file__).resolve().parents[1] / "docs" / "training-step.svg"

# Each of training.py's times that is shown, by who took it and whether the loss is read late: its
# label and its colour.
BARS = {
    ("eager", False): ("PyTorch, eager, float32", "#c4c4c4"),
    ("tuned", False): ("PyTorch, tuned, float16", "#8c8c8c"),
    ("float32", False): ("seqwire over TCP, float32", "#7fb0da"),
    ("float16", False): ("seqwire over TCP, float16", "#1f6fb4"),
    ("float16", True): ("the same, loss read a step late", "#1f6fb4"),
}


def draw(times: dict[str, dict[str, list[float]]], device: str) -> None:
    figure = Figure(figsize=(9, 2.5), layout="constrained")
    figure.suptitle(f"Milliseconds for a BiLSTM-CTC training step on one {device}", fontsize=11)
    labels, colours = zip(*BARS.values(), strict=True)
    panels = figure.subplots(1, len(times), sharey=True, squeeze=False)[0]
    for panel, (shape, measured) in zip(panels, times.items(), strict=True):
        bars = panel.barh(labels, [measured[who][late] for who, late in BARS], color=colours)
        panel.bar_label(bars, fmt="%.1f", padding=3)
        panel.set(title=shape, xticks=[])
        panel.margins(x=0.25)
        panel.tick_params(left=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    with matplotlib.rc_context({"svg.hashsalt": "seqwire"}):  # The same figures give the same file.
        figure.savefig(PATH, metadata={"Date": None, "Creator": None})
