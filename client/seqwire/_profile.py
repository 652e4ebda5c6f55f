"""Where a block of code spends its time."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from seqwire._link import Link
from seqwire._link.waiting import Steps, finish_now, is_interruption
from seqwire._shared.checks import invalid
from seqwire.errors import SeqwireError
from seqwire.v1.compute_pb2 import Command


class OperationProfile(NamedTuple):
    """Totals over all calls of one operation.

    Attributes:
        device_seconds: on the device, with any gaps in which it waited for the next launch.
        server_seconds: on the server's thread, checking and launching. On a GPU the two overlap.
        sent_bytes: from the client, tensor data included.
        round_trips: the calls that were answered.
    """

    operation: str
    calls: int
    device_seconds: float
    server_seconds: float
    sent_bytes: int
    received_bytes: int
    round_trips: int


class Profile:
    """What `Session.profile` measured, once its block has ended. It prints as a table.

    Attributes:
        operations: by name, the one with the most device time first.
    """

    def __init__(self) -> None:
        self.operations: dict[str, OperationProfile] = {}

    @property
    def total(self) -> OperationProfile:
        rows = self.operations.values()
        return OperationProfile._make(["total", *(sum(r[at] for r in rows) for at in range(1, 7))])  # type: ignore[misc]

    def __repr__(self) -> str:
        table = [
            ["operation", "calls", "device ms", "server ms", "sent", "received", "round trips"]
        ]
        for name, calls, device, server, *counts in [*self.operations.values(), self.total]:
            times = f"{1e3 * device:.3f}", f"{1e3 * server:.3f}"
            table.append([name, f"{calls:,}", *times, *(f"{count:,}" for count in counts)])
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in table
        )


@contextlib.contextmanager
def profiling(link: Link) -> Iterator[Profile]:
    profile = start(link)
    try:
        yield profile
    except BaseException as error:
        finish_now(stop(link, profile, is_interruption(error)))
        raise
    finish_now(stop(link, profile))


def start(link: Link) -> Profile:
    if link.profiling:
        raise invalid("profile", "under way", "one at a time in a session", "FAILED_PRECONDITION")
    link.send(Command(start_profile={}))
    link.profiling = True
    return Profile()


def stop(link: Link, profile: Profile, interrupted: bool = False) -> Steps[None]:
    link.profiling, command = False, Command(stop_profile={})
    if interrupted:
        link.post(command)
        return
    try:
        rows = (yield from link.ask(command)).profile.operations
    except SeqwireError:
        yield from link.ask(command)  # The first was skipped, after a failure in the block.
        raise
    for row in sorted(rows, key=lambda row: -row.device_seconds):
        fields = (getattr(row, name) for name in OperationProfile._fields)
        profile.operations[row.operation] = OperationProfile._make(fields)
