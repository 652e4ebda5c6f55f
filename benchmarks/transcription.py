"""From samples to words over TCP, beside PyTorch and onnxruntime in this process.

It starts its own servers, with models of random weights, so it downloads nothing.
"""

import argparse
import contextlib
import difflib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import transformers

import seqwire
import transcribers
from harness import header, median_ms, require, row
from seqwire_cli.exporter import export
from transcribers import RATE, make_clips

TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ETAONIHSRDLUMWCFGYPBVK'XJQZ"]
SPELLINGS = np.array(["", "", "", "", " ", *TOKENS[5:]])
TINY = {
    "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 0, "num_attention_heads": 2,
    "conv_dim": (16,), "conv_kernel": (400,), "conv_stride": (320,),
    "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2,
}  # fmt: skip
SERVE = "-m", "seqwire_server", "serve"
BATCH = 32


@contextlib.contextmanager
def exported(tiny: bool) -> Iterator[tuple[torch.nn.Module, Path]]:
    """wav2vec2-base, or a tiny one. Biases give it the blanks and the words a second of speech."""
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(**TINY if tiny else {})
    model = transformers.Wav2Vec2ForCTC(config).eval().requires_grad_(False)
    logits = model(normalized(torch.tensor(make_clips("equal", 1)[0][None]))).logits[0]
    bias = -logits.mean(0)
    for label, share in [(4, 0.15), (0, 0.6)]:
        others = (logits + bias).index_fill(1, torch.tensor(label), -np.inf).amax(1)
        bias[label] += (others - logits[:, label] - bias[label]).quantile(share)
    model.lm_head.bias += bias
    with tempfile.TemporaryDirectory() as name:
        (vocabulary := Path(name, "vocab.json")).write_text(
            json.dumps(dict(zip(TOKENS, range(32), strict=True)))
        )
        tokenizer = transformers.Wav2Vec2CTCTokenizer(vocabulary)
        for part in (model, tokenizer, transformers.Wav2Vec2FeatureExtractor()):
            part.save_pretrained(name)
        export(name, Path(name, "model"))
        yield model, Path(name, "model")


@contextlib.contextmanager
def python(*arguments: object) -> Iterator[subprocess.Popen]:
    command, pipe = [sys.executable, *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def serving(folder: Path, backend: str, program=SERVE) -> Iterator[tuple[str, subprocess.Popen]]:
    dtype = "float16" if backend == "cuda" else "float32"
    options = "--listen=127.0.0.1:0", f"--model=asr={folder}", f"--backend={backend}"
    with python(*program, *options, f"--dtype={dtype}", "--grace=0") as server:
        yield server.stdout.readline().split()[-1], server


def normalized(samples: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.layer_norm(samples.float() / 32768, samples.shape[1:], eps=1e-7)


def spelled(path: np.ndarray) -> str:
    return " ".join("".join(SPELLINGS[path[np.diff(path, prepend=0) != 0]]).split())


def in_pytorch(model: torch.nn.Module, clips: list[np.ndarray]) -> Callable[[], list[str]]:
    """The batch is padded and pinned beforehand, and has no mask. It gives no times."""
    batch = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, clips)], batch_first=True)
    batch = batch.pin_memory() if model.device.type == "cuda" else batch

    @torch.inference_mode()
    def transcribe() -> list[str]:
        x = normalized(batch.to(model.device, non_blocking=True)).to(model.dtype)
        return [*map(spelled, model(x).logits.argmax(2).cpu().numpy())]

    return transcribe


def check(name: str, segments: list, truth: str) -> None:
    """Random weights leave many frames' best scores within float16's rounding of each other."""
    text = " ".join(segment.text for segment in segments)
    difference = 1 - difflib.SequenceMatcher(None, text, truth, autojunk=False).ratio()
    print(f"{name}: {len(text.split())} words, {difference:.1%} of the letters differ", flush=True)
    require(name, difference, 0.1)


def totals(processes: list[subprocess.Popen]) -> np.ndarray:
    for process in processes:
        process.stdin.write("\n")
    return np.array([process.stdout.readline().split() for process in processes], float).sum(0)


@contextlib.contextmanager
def crowd(address: str, kind: str, processes: int, threads: int) -> Iterator[list]:
    with contextlib.ExitStack() as stack:
        arguments = transcribers.__file__, "callers", address, threads, kind
        yield [stack.enter_context(python(*arguments)) for _ in range(processes)]


def crowd_speed(callers: list[subprocess.Popen], rounds: int) -> float:
    """Times real time, over the last three seconds. The earlier ones build plans."""
    marks = []
    for _ in range(rounds + 1):
        marks.append((totals(callers)[1], time.perf_counter()))
        time.sleep(len(marks) <= rounds)
    audio, seconds = np.diff(marks, axis=0).T
    print("times real time, second by second:", *(audio / seconds).round().astype(int), flush=True)
    return audio[-3:].sum() / seconds[-3:].sum()


def speed(works: list[Callable[[], object]], clips: list[np.ndarray], repeats: int) -> float:
    """Times real time."""
    ms = median_ms(lambda: [work() for work in works], lambda: None, repeats)
    return 1e3 * sum(map(len, clips)) / RATE / ms


def print_model_time(session: seqwire.Session, clips: list[np.ndarray]) -> None:
    """The graph alone, on resident samples and without masks."""
    x, model = session.tensor(normalized(torch.tensor(np.array(clips)))), session.model("asr")
    for _ in range(3):  # For its plan, and then its CUDA graph.
        model.run(input_values=x)
    ms = median_ms(lambda: model.run(input_values=x), session.sync, 7)
    print(f"the model alone, with a round trip: {ms:.2f} ms for {len(clips)} clips", flush=True)


def run(gpu: seqwire.Session | None = None, backend: str = "cuda", tiny: bool = False) -> list[str]:
    clips, mixed = make_clips("equal", BATCH), sorted(make_clips("mixed", 8 * BATCH), key=len)
    size, rounds = ((2, 8), (3, 3)) if tiny else ((8, 16), (7, 16))
    many, missed = f"{size[0] * size[1]} callers", []

    def compare(name: str, own: float, peer: str, other: float, target: float) -> None:
        print(f"{name}: {own:,.0f} times real time. PyTorch with {peer}: {other:,.0f}. ", end="")
        print(f"Ratio {own / other:.2f}", flush=True)
        if own < target * other and not tiny:
            missed.append(f"transcription, {name}: {own / other:.2f} times PyTorch, not {target}")

    with (
        exported(tiny) as (model, folder),
        serving(folder, backend) as (address, _),
        seqwire.connect(address) as session,
    ):
        served, model = session.model("asr"), model.to(backend)
        for clip in (clips[0], mixed[len(mixed) // 3]):
            [truth] = in_pytorch(model, [clip])()
            check("against float32", served.transcribe(clip, sample_rate=RATE), truth)
        model = model.half() if backend == "cuda" else model

        other = speed([in_pytorch(model, clips[:1])], clips[:1], 30)
        own = speed([lambda: served.transcribe(clips[0], sample_rate=RATE)], clips[:1], 100)
        compare("10 s, one caller", own, "a batch of 1", other, 2)
        for batch in (clips[:1], clips):
            print_model_time(session, batch)

        for kind, name, given, count, target in [
            ("equal", "10 s", clips, rounds[0], 1.5),
            ("mixed", "2 to 20 s", mixed, rounds[1], 0),
        ]:
            starts = range(0, len(given), BATCH)
            other = speed([in_pytorch(model, given[at : at + BATCH]) for at in starts], given, 5)
            with crowd(address, kind, *size) as callers:
                own = crowd_speed(callers, count)
                check("in the crowd", served.transcribe(clip, sample_rate=RATE), truth)
            compare(f"{name}, {many}", own, f"sorted batches of {BATCH}", other, target)
    with exported(tiny=True) as (_, folder):
        print_python_time(folder)
    return missed


def run_cpu(gpu: seqwire.Session | None = None, tiny: bool = False) -> list[str]:
    import onnxruntime

    missed = []
    with (
        exported(tiny) as (_, folder),
        serving(folder, "cpu") as (address, _),
        seqwire.connect(address) as session,
    ):
        served, peer = session.model("asr"), onnxruntime.InferenceSession(folder / "model.onnx")

        def theirs(clip: np.ndarray) -> str:
            [logits] = peer.run(
                None, {"input_values": normalized(torch.tensor(clip[None])).numpy()}
            )
            return spelled(logits[0].argmax(1))

        def ours(clip: np.ndarray) -> list:
            return served.transcribe(clip, sample_rate=RATE)

        results = {}
        for name, clips in [
            ("10 s", make_clips("equal", 1)),
            ("2 to 20 s", make_clips("mixed", 4)),
        ]:
            for clip in clips:
                check("against onnxruntime", ours(clip), theirs(clip))
            times = {ours: [], theirs: []}
            for side in [ours, theirs] * 3:
                time.sleep(0.3)  # The other side's threads spin for a moment.
                started = time.perf_counter()
                [side(clip) for clip in clips]
                times[side].append(1e3 * (time.perf_counter() - started) / len(clips))
            results[name] = map(statistics.median, times.values())
    header("wav2vec2 on the CPU, ms a clip", "clips", "seqwire", "onnxruntime", "ratio")
    for name, (own, other) in results.items():
        row(name, f"{own:,.0f}", f"{other:,.0f}", f"{own / other:.2f}")
        if own > 3 * other and not tiny:
            missed.append(f"transcription on the CPU, {name}: {own / other:.1f} times, not 3")
    return missed


def print_python_time(folder: Path) -> None:
    with (
        serving(folder, "cpu", (transcribers.__file__, "timed")) as (address, server),
        crowd(address, "equal", 2, 48) as callers,
    ):
        while totals(callers)[0] < 8 * BATCH:
            time.sleep(0.1)
        before = totals([server])[0], totals(callers)[0]
        time.sleep(3)
        seconds, count = np.subtract((totals([server])[0], totals(callers)[0]), before)
    print(
        f"the server's thread, without the model: {1e3 * seconds / count:.2f} ms a clip", flush=True
    )


def run_costs(gpu: seqwire.Session | None = None) -> list[str]:
    """What does not depend on the model: the server's Python, and memory against length."""
    with exported(tiny=True) as (_, folder):
        print_python_time(folder)
        header("Peak memory of `seqwire transcribe`, MiB", "minutes", "words", "client", "server")
        peaks = [peak_memory(folder, minutes) for minutes in (10, 180)]
    # The client keeps the words. In the server, gRPC's 16 MiB of unread requests can come to have
    # been in each of two heaps.
    return [
        f"the {side} takes {long - short:.0f} MiB more for three hours than for ten minutes"
        for side, short, long in zip(("client", "server"), *peaks, strict=True)
        if long > short + 32
    ]


def peak_memory(folder: Path, minutes: int) -> list[float]:
    clips, recording = make_clips("equal", 6), folder / "talk.wav"
    with wave.open(str(recording), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        for clip in clips * minutes:
            file.writeframes(clip.tobytes())
    program = "from seqwire_cli.main import main; main(); print(flush=True); input()"
    command = "transcribe", recording, "--model=asr", "-o", (output := folder / "talk.txt")
    with serving(folder, "cpu") as (address, server):
        program = f"import os; os.environ['SEQWIRE_ADDRESS'] = {address!r}; {program}"
        with python("-c", program, *command) as client:
            client.stdout.readline()
            statuses = [Path(f"/proc/{each.pid}/status").read_text() for each in (client, server)]
    peaks = [int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024 for status in statuses]
    row(minutes, f"{len(output.read_text().split()):,}", *(f"{peak:.0f}" for peak in peaks))
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["gpu", "cpu", "costs"])
    parser.add_argument("--tiny", action="store_true", help="a trial of the script, on the CPU")
    given = parser.parse_args()
    parts = {
        "gpu": lambda: run(backend="cpu" if given.tiny else "cuda", tiny=given.tiny),
        "cpu": lambda: run_cpu(tiny=given.tiny),
        "costs": run_costs,
    }
    if missed := parts[given.part]():
        sys.exit("\n".join(["Targets missed:", *missed]))


if __name__ == "__main__":
    main()
