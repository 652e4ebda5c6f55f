"""Measure a running seqwire server beside its peers. Results are checked before they are timed."""

import argparse
import sys
import time

import torch

import alone
import cpu
import ctc
import ctc_cpu
import device
import dropin
import engines
import matrices
import memory
import models
import paths
import products
import rnn
import seqwire
import sharing
import small
import streams
import training
import transcription
import transfer
import wire

ON_THE_GPU = {
    "training": training.run,
    "python": training.run_python,
    "device": device.run,
    "dropin": dropin.run,
    "rnn": rnn.run,
    "scaled": rnn.run_scaled,
    "engines": engines.run,
    "peak": memory.run_peak,
    "shapes": memory.run_shapes,
    "ctc": ctc.run,
    "align": paths.run_align,
    "search": paths.run_search,
    "matrices": matrices.run,
    "products": products.run,
    "small": small.run,
    "streams": streams.run,
    "models": models.run,
    "transcription": transcription.run,
    "latency": wire.run_latency,
    "commands": wire.run_commands,
    "transfer": transfer.run,
    "huge": transfer.run_huge,
    "distance": wire.run_distance,
    "import": wire.run_import,
    "neighbours": sharing.run_neighbours,
    "hogs": sharing.run_hogs,
    "weights": sharing.run_weights,
    "alone": alone.run,
    "crowd": sharing.run_crowd,
    "leaks": sharing.run_leaks,
}
BENCHMARKS = ON_THE_GPU | {"cpu": cpu.run, "ctc-cpu": ctc_cpu.run, "streams-cpu": streams.run_cpu}
BENCHMARKS |= {"transcription-cpu": transcription.run_cpu, "overheads-cpu": transcription.run_costs}
BENCHMARKS |= {"models-cpu": models.run_cpu, "alone-cpu": alone.run}
BENCHMARKS |= {"hogs-cpu": sharing.run_hogs, "weights-cpu": sharing.run_weights}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(ON_THE_GPU))
    names = parser.parse_args().only
    with seqwire.connect() as gpu:
        info = gpu.info()
        if ON_THE_GPU.keys() & names and not (info.backend == "cuda" and torch.cuda.is_available()):
            sys.exit("All but those named *cpu need a GPU, for the server and for PyTorch.")
        torch.manual_seed(0)
        print(f"{info.device}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    missed = []
    for name in names:
        time.sleep(1.5)  # A server at rest gives back the memory that it had pooled.
        with seqwire.connect() as gpu:
            missed += BENCHMARKS[name](gpu)
    if missed:
        sys.exit("\n".join(["Targets missed:", *missed]))


if __name__ == "__main__":
    main()
