"""Forced alignment beside torchaudio, and beam search beside flashlight-text."""

import time

import numpy as np
import torch
from torch.nn.functional import ctc_loss

import seqwire
from ctc import targets_of
from harness import header, median_ms, require, row
from memory import peak_bytes
from peers import backend
from seqwire._shared.settings.ctc import CtcSettings
from seqwire_server.backends import ctc as server_ctc
from wire import bare_echo

SHAPES = [(800, 32, 29, 200), (400, 32, 500, 80)]  # Frames, batch, classes, labels.
ALIGN_SPEEDUP, SEARCH_SPEEDUP, BEAM = 30, 20, 16
MOST_ECHOES = 2  # That an alignment over TCP may take beyond the same in process.
HOUR, HOUR_BYTES = (180_000, 1, 29, 50_000), 4 << 30


def log_probs(frames: int, batch: int, classes: int) -> torch.Tensor:
    """[batch, frames, classes], peaked and fond of the blank, like a trained model's."""
    scores = 3 * torch.randn(batch, frames, classes)
    scores[..., 0] += 4
    return scores.log_softmax(2)


def local_align(x: torch.Tensor, labels: torch.Tensor):
    """The backend's work in this process, as torchaudio's is: results stay on the device."""
    here, targets = backend().from_host(x.numpy()), targets_of(x.shape[1], labels.numpy())
    settings = CtcSettings(input="log_probs", batch_first=True)
    return lambda: server_ctc.align(backend(), settings, here, targets)


def checked_score(found: seqwire.Alignment, x: torch.Tensor, labels: torch.Tensor) -> float:
    """Its path must spell the labels, and have that score."""
    spelled = [span.label for span in found.spans] == labels.tolist()
    along = x[np.arange(len(x)), found.path].double().sum().item()
    require("an alignment", abs(along / found.score - 1) if spelled else np.inf, 1e-9)
    return found.score


def run_align(gpu: seqwire.Session) -> list[str]:
    header(
        "Forced alignment, ms",
        *("frames, batch, classes, labels", "in process", "over TCP", "bare echoes more"),
        *("torchaudio, CPU", "GPU", "speed-up in process", "over TCP"),
    )
    with bare_echo() as echo:
        echo_ms = median_ms(echo, lambda: None, repeats=500)
    missed = [f"align {shape}: {miss}" for shape in SHAPES for miss in align(gpu, echo_ms, *shape)]

    frames, batch, classes, count = HOUR
    x, labels = log_probs(frames, batch, classes), torch.randint(1, classes, (batch, count))
    peak = x.nbytes + peak_bytes(local_align(x, labels))
    torch.cuda.synchronize()
    started = time.perf_counter()
    [found] = seqwire.Ctc(gpu, input="log_probs", batch_first=True).align(x, labels)
    seconds = time.perf_counter() - started
    checked_score(found, x[0], labels[0])
    print(f"\n{frames:,} frames and {count:,} labels: {seconds:.1f} s and {peak / 2**30:.2f} GiB")
    return missed + ["align an hour: memory"] * (peak > HOUR_BYTES)


def align(
    gpu: seqwire.Session, echo_ms: float, frames: int, batch: int, classes: int, count: int
) -> list[str]:
    from torchaudio.functional import forced_align

    x, labels = log_probs(frames, batch, classes), torch.randint(1, classes, (batch, count))
    ctc, resident = seqwire.Ctc(gpu, input="log_probs", batch_first=True), gpu.tensor(x)

    def theirs(x: torch.Tensor, labels: torch.Tensor) -> list[torch.Tensor]:
        return [forced_align(x[n : n + 1], labels[n : n + 1])[1] for n in range(batch)]

    # At a tie in float32, torchaudio can take a worse path. So ours may score higher.
    expected = np.array([scores.double().sum() for scores in theirs(x, labels)])
    found = np.array([*map(checked_score, ctc.align(resident, labels), x, labels)])
    require("align", (found / expected - 1).max(), 1e-5)

    wait = torch.cuda.synchronize
    places = (x, labels), (x.cuda(), labels.cuda())
    their_ms = [median_ms(lambda place=place: theirs(*place), wait) for place in places]
    local_ms = median_ms(local_align(x, labels), wait, repeats=21)
    remote_ms = median_ms(lambda: ctc.align(resident, labels), lambda: None, repeats=21)
    echoes = (remote_ms - local_ms) / echo_ms
    row(
        *(f"{frames}, {batch}, {classes}, {count}", f"{local_ms:.2f}", f"{remote_ms:.2f}"),
        f"{echoes:.1f}",
        *(f"{ms:.1f}" for ms in their_ms),
        *(f"{min(their_ms) / ms:.0f}" for ms in (local_ms, remote_ms)),
    )
    met = {"speed": min(their_ms) >= ALIGN_SPEEDUP * local_ms, "echoes": echoes <= MOST_ECHOES}
    return [target for target in met if not met[target]]


def run_search(gpu: seqwire.Session) -> list[str]:
    header(
        f"Beam search with a beam of {BEAM}, ms",
        *("frames, batch, classes", "over TCP", "flashlight, one core", "speed-up"),
        *("mean log-probability", "flashlight's", "sequences that score worse"),
    )
    return [f"search {shape[:3]}: {miss}" for shape in SHAPES for miss in search(gpu, *shape[:3])]


def search(gpu: seqwire.Session, frames: int, batch: int, classes: int) -> list[str]:
    from flashlight.lib.text import decoder as fl

    x = log_probs(frames, batch, classes)
    ctc, resident = seqwire.Ctc(gpu, input="log_probs", batch_first=True), gpu.tensor(x)
    # It tries as many classes a frame as seqwire needs to, and sums paths as seqwire does.
    options = fl.LexiconFreeDecoderOptions(
        BEAM, BEAM + 1, 50.0, 0.0, 0.0, True, fl.CriterionType.CTC
    )
    decoder = fl.LexiconFreeDecoder(options, fl.ZeroLM(), 0, 0, [])

    def theirs() -> list:
        return [decoder.decode(each.data_ptr(), frames, classes) for each in x]

    def exact_scores(hypotheses: list[list[int]]) -> torch.Tensor:
        flat, counts = torch.tensor(sum(hypotheses, [])), list(map(len, hypotheses))  # noqa: RUF017
        return -ctc_loss(
            x.transpose(0, 1).double(), flat, [frames] * batch, counts, reduction="none"
        )

    paths = (max(results, key=lambda result: result.score).tokens for results in theirs())
    collapsed = [torch.tensor(path).unique_consecutive().tolist() for path in paths]
    their_scores = exact_scores([[label for label in each if label] for each in collapsed])
    our_scores = exact_scores([best.labels for best, *_ in ctc.decode(resident, beam=BEAM)])
    our_ms = median_ms(lambda: ctc.decode(resident, beam=BEAM), lambda: None, repeats=11)
    their_ms = median_ms(theirs, lambda: None, repeats=1)
    row(
        *(f"{frames}, {batch}, {classes}", f"{our_ms:.1f}", f"{their_ms:.0f}"),
        *(f"{their_ms / our_ms:.0f}", f"{our_scores.mean():.2f}", f"{their_scores.mean():.2f}"),
        int((our_scores < their_scores - 1e-6).sum()),
    )
    met = {
        "speed": their_ms >= SEARCH_SPEEDUP * our_ms,
        "score": our_scores.mean() >= their_scores.mean(),
    }
    return [target for target in met if not met[target]]
