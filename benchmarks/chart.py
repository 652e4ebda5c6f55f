"""The README's chart of training steps."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

PATH = Path(__file__).resolve().parents[1] / "docs" / "training-step.svg"

# Each of training.py's times that is shown: its label and its colour.
BARS = {
    "PyTorch": ("PyTorch, in process", "#8c8c8c"),
    "PyTorch, padded": ("PyTorch, ignoring lengths", "#c4c4c4"),
    "cuDNN": ("cuDNN in a graph, LSTM only", "#c4c4c4"),
    "seqwire": ("seqwire, over TCP", "#1f6fb4"),
    "seqwire, late": ("seqwire, loss read a step late", "#1f6fb4"),
}


def draw(times: dict[str, dict[str, float]], device: str) -> None:
    figure = Figure(figsize=(9, 2.5), layout="constrained")
    figure.suptitle(f"Milliseconds for a BiLSTM-CTC training step on one {device}", fontsize=11)
    labels, colours = zip(*BARS.values(), strict=True)
    panels = figure.subplots(1, len(times), sharey=True)
    for panel, (shape, measured) in zip(panels, times.items(), strict=True):
        bars = panel.barh(labels, [measured[name] for name in BARS], color=colours)
        panel.bar_label(bars, fmt="%.1f", padding=3)
        panel.set(title=shape, xticks=[])
        panel.margins(x=0.25)
        panel.tick_params(left=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    with matplotlib.rc_context({"svg.hashsalt": "seqwire"}):  # The same figures give the same file.
        figure.savefig(PATH, metadata={"Date": None, "Creator": None})
