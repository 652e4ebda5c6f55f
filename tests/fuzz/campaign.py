"""Sends cases to a server beside a bystander, and judges and counts the answers."""

import math
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import grpc

import seqwire
from fuzz import cases, files
from fuzz.bystander import Bystander
from fuzz.server import Server
from helpers.processes import PATIENCE_SECONDS, eventually
from helpers.wire import channel_to
from seqwire._shared.typed_commands import NAMES, to_call
from seqwire._shared.wire import SERVICE
from seqwire.v1.compute_pb2 import SessionResponse
from seqwire.v1.error_pb2 import ErrorCode

REFUSALS = (
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "UNIMPLEMENTED",
)
# For a secret that resumes nothing, and for a resumable stream that ends without closing.
ENDINGS = {"ABORTED": "lease", "UNAVAILABLE": "without `close`"}
FATAL = ("DEADLINE_EXCEEDED", "UNAVAILABLE")  # A hang and a crash.
MAX_GROWTH_BYTES = 256 << 20  # Of a CPU server's peak memory.
BYSTANDER_PAUSE_SECONDS = 0.2


@dataclass
class Tally:
    """Commands count under their names, and calls under their operations' as well."""

    requests: int = 0
    refused_requests: int = 0
    tried: Counter = field(default_factory=Counter)
    accepted: Counter = field(default_factory=Counter)
    changed: Counter = field(default_factory=Counter)
    changed_and_accepted: Counter = field(default_factory=Counter)
    operations: Counter = field(default_factory=Counter)  # Accepted calls.
    slowest: tuple[float, int] = (0.0, 0)  # Seconds, and the request's number.
    growth_bytes: int = 0
    bystander_rounds: int = 0
    faults: list[str] = field(default_factory=list)

    def count(self, case, status, failures):
        self.requests += 1
        self.refused_requests += bool(failures) or status != "OK"
        for number, (command, changed) in enumerate(case.commands if status == "OK" else (), 1):
            name, accepted = command.WhichOneof("operation") or "unknown", number not in failures
            self.tried[name] += 1
            self.accepted[name] += accepted
            self.changed[name] += changed
            self.changed_and_accepted[name] += changed and accepted
            if accepted and name in ("call", *NAMES):
                self.operations[to_call(name, getattr(command, name)).operation] += 1


def send(channel, case, patience=PATIENCE_SECONDS):
    """Return the call's status, its details, and the errors of its commands by their ids."""
    path, failures = f"/{SERVICE}/{case.method}", {}
    try:
        if case.method == "Session":
            call = channel.stream_stream(path, None, SessionResponse.FromString)
            for response in call(iter(case.messages), timeout=patience):
                failed = (reply for reply in response.replies if reply.HasField("failure"))
                failures |= {reply.command_id: reply.failure for reply in failed}
        elif case.method.startswith(("Recognize", "Transcribe")):
            list(channel.stream_stream(path)(iter(case.messages), timeout=patience))
        else:
            channel.unary_unary(path)(*case.messages, timeout=patience)
    except grpc.RpcError as error:
        return error.code().name, error.details(), failures
    return "OK", "", failures


def run(
    numbers,
    *,
    seed,
    backend,
    small=False,
    seconds=math.inf,
    patience=PATIENCE_SECONDS,
    prefix=(),
    use_files=False,
):
    """Send the requests with those numbers, until `seconds` have passed or the server is lost."""
    tally, done = Tally(), threading.Event()
    with Server(backend, prefix) as server, channel_to(server.address) as channel:
        with seqwire.connect(server.address, timeout=patience) as gpu, ThreadPoolExecutor() as pool:

            def others_bytes():
                return (info := gpu.info()).server_bytes - info.session_bytes

            models_bytes = others_bytes()
            sender = partial(files.send, server.address) if use_files else partial(send, channel)
            watching = pool.submit(_watch, Bystander(gpu), done, tally)
            deadline, at_first = time.monotonic() + seconds, server.peak_bytes()
            try:
                for number in numbers:
                    case = (
                        files.draw(seed, number) if use_files else cases.draw(seed, number, small)
                    )
                    if not _try(sender, number, case, patience, tally):
                        server.close()
                        return tally
                    tally.growth_bytes = server.peak_bytes() - at_first
                    if backend == "cpu" and tally.growth_bytes > MAX_GROWTH_BYTES:
                        tally.faults.append(
                            f"request {number}: the server grew by {tally.growth_bytes >> 20} MiB"
                        )
                        break
                    if time.monotonic() > deadline or watching.done():
                        break
            finally:
                done.set()
            watching.result()
            if not eventually(lambda: others_bytes() == models_bytes, patience):
                tally.faults.append("sessions that have ended still hold memory")
        if status := server.stop():
            tally.faults.append(f"the server's exit status was {status}")
    return tally


def _try(sender, number, case, patience, tally):
    """Return whether the server is still of use."""
    started = time.monotonic()
    status, details, failures = sender(case, patience)
    tally.slowest = max(tally.slowest, (time.monotonic() - started, number))
    tally.count(case, status, failures)
    if faulty := not _is_proper(status, details):
        tally.faults.append(f"request {number}: {case.method} ended with {status}: {details}")
    for error in failures.values():
        if (code := ErrorCode.Name(error.code).removeprefix("ERROR_CODE_")) not in REFUSALS:
            tally.faults.append(f"request {number}: {error.operation} failed with {code}")
    return not (faulty and status in FATAL)


def _is_proper(status, details):
    return ENDINGS[status] in details if status in ENDINGS else status in ("OK", *REFUSALS)


def _watch(bystander, done, tally):
    last = False
    while not last:
        last = done.wait(BYSTANDER_PAUSE_SECONDS)
        if not bystander.is_right():
            tally.faults.append(f"the bystander's results changed, {tally.requests} requests in")
            return
        tally.bystander_rounds += 1
