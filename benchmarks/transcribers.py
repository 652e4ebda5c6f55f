"""The other processes of the transcription benchmark. They load no PyTorch.

`callers ADDRESS THREADS KIND` transcribes clips without a break. `timed OPTIONS...` is a server
that times its thread. Each answers a line on its standard input with its totals so far.
"""

import os
import sys
import threading
import time

import numpy as np

import seqwire

RATE = 16000
CLIP_SECONDS = {"equal": (10, 10), "mixed": (2, 20)}


def make_clips(kind: str, count: int, seed: int = 0) -> list[np.ndarray]:
    """int16 tones and noise, which change about ten times a second."""
    rng, clips = np.random.default_rng(seed), []
    for seconds in rng.uniform(*CLIP_SECONDS[kind], count):
        size = round(seconds * RATE)
        pitch, level = rng.uniform(0, 1, (2, size // 1500 + 1)).repeat(1500, 1)[:, :size]
        sound = level * np.sin(np.cumsum(pitch**2)) + 0.05 * rng.standard_normal(size)
        clips.append((12000 * sound).astype(np.int16))
    return clips


def callers(address: str, threads: str, kind: str) -> None:
    clips, done = make_clips(kind, 32, os.getpid()), []
    model = seqwire.connect(address).model("asr")

    def call(turn: int) -> None:
        while True:
            clip = clips[(turn := turn + 1) % len(clips)]
            model.transcribe(clip, sample_rate=RATE)
            done.append(len(clip) / RATE)

    def fail(error: threading.ExceptHookArgs) -> None:
        print(f"a caller failed: {error.exc_value!r}", file=sys.stderr, flush=True)
        os._exit(1)

    threading.excepthook = fail
    for first in range(int(threads)):
        threading.Thread(target=call, args=[2 * first], daemon=True).start()
    for _ in sys.stdin:
        print(len(done), sum(done), flush=True)
    os._exit(0)


def timed(*options: str) -> None:
    """Its total is the CPU time of the server's thread. In place of the arithmetic that a GPU
    would do, each shape of batch gets the scores that it had the first time. Batches are of 32,
    as on a busy GPU, and the thread does not poll while it has nothing to do."""
    from seqwire_cli.main import main
    from seqwire_server.sessions import thread
    from seqwire_server.sessions.transcription import scorers, transcriber

    clock, known = time.pthread_getcpuclockid(threading.get_ident()), {}

    def run(self, x, lengths, compute=scorers.GraphScorer.run):
        if x.shape not in known:
            known[x.shape] = yield from compute(self, x, lengths)
        return known[x.shape]

    def best_path(device, best, scores, compute=transcriber.best_path):
        if best.shape not in known:
            compute(device, known.setdefault(best.shape, best), scores)
        best[...] = known[best.shape]

    def submit(self, window, waiting=[], plain=transcriber.Transcriber.submit):  # noqa: B006
        waiting.append(window)
        for _ in range(32 * (len(waiting) == 32)):
            plain(self, waiting.pop())

    def report() -> None:
        for _ in sys.stdin:
            print(time.clock_gettime(clock), flush=True)

    scorers.GraphScorer.run, transcriber.best_path = run, best_path
    transcriber.Transcriber.submit = submit
    transcriber.BATCH_SECONDS["cpu"], thread.WATCH_SECONDS = transcriber.BATCH_SECONDS["cuda"], 0
    threading.Thread(target=report, daemon=True).start()
    sys.argv[1:] = ["serve", *options]
    main()


if __name__ == "__main__":
    {"callers": callers, "timed": timed}[sys.argv[1]](*sys.argv[2:])
