"""Send malformed requests to a server that this starts on loopback. Fails on any fault."""

import argparse
import math
import shlex
import sys
import time

from fuzz import campaign, cases, files
from seqwire._shared.operations import TABLE


def main():
    parser = argparse.ArgumentParser("make fuzz ARGS=...", description=__doc__)
    add = parser.add_argument
    add("--backend", choices=["cpu", "cuda"], default="cpu")
    add("--seed", type=int, default=0)
    add("--count", type=int, default=100_000, help="how many requests")
    add("--first", type=int, default=0, help="the number of the first, to repeat a fault")
    add("--seconds", type=float, default=math.inf, help="stop sooner, after this long")
    add("--patience", type=float, default=20, help="seconds after which a request is a hang")
    add("--small", action="store_true", help="few types and layer settings, so few kernels")
    add("--prefix", type=shlex.split, default=[], help="a command to run the server under")
    add("--files", dest="use_files", action="store_true", help="damaged ARPA and ONNX files")
    add("--show", action="store_true", help="print the first request's commands, and send nothing")
    options = vars(parser.parse_args())
    first, count = options.pop("first"), options.pop("count")
    if (show := options.pop("show")) and options["use_files"]:
        print(files.draw(options["seed"], first))
        return
    if show:
        case = cases.draw(options["seed"], first, options["small"])
        print(case.method, *[command for command, _ in case.commands] or case.messages, sep="\n")
        return
    started = time.monotonic()
    tally = campaign.run(range(first, first + count), **options)
    report(tally, time.monotonic() - started)
    sys.exit(bool(tally.faults))


def report(tally, seconds):
    columns = tally.tried, tally.accepted, tally.changed, tally.changed_and_accepted
    row = "{:26}{:>10}{:>10}{:>10}{:>14}".format
    if tally.tried:
        print(row("command", "tried", "accepted", "changed", "and accepted"))
        for name in sorted(tally.tried):
            print(row(name, *(column[name] for column in columns)))
        print(row("all", *(column.total() for column in columns)))
        print(f"{len(tally.operations)} of {len(TABLE)} operations ran")
    print(f"{tally.requests} requests in {seconds:.0f} s; {tally.refused_requests} drew a refusal")
    print("the slowest took {:.2f} s: request {}".format(*tally.slowest))
    print(f"the server's peak memory grew by {tally.growth_bytes >> 20} MiB")
    print(f"the bystander was right {tally.bystander_rounds} times")
    print(*tally.faults, f"{len(tally.faults)} faults", sep="\n")


if __name__ == "__main__":
    main()
