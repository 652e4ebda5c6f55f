"""The two ways to get a session."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping

from seqwire._link import Link
from seqwire._link.endpoint import Endpoint, File, find_endpoint
from seqwire._session.session import Session
from seqwire._shared import checks
from seqwire._shared.address import UNIX
from seqwire._shared.checks import reported_as
from seqwire._shared.platform import check_can_serve
from seqwire.errors import UnavailableError

RETRY_SECONDS = 0.1
STOP_SECONDS = 5.0


@reported_as("connect")
def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    tls: bool | None = None,
    ca: File | None = None,
    cert: File | None = None,
    key: File | None = None,
    timeout: float = 5.0,
) -> Session:
    """Open a session with a running server.

    Each argument but `timeout` defaults to its variable: $SEQWIRE_ADDRESS, $SEQWIRE_TOKEN, etc.

    Args:
        address: "HOST:PORT", "unix:PATH" or another gRPC target; localhost:50051 if there is none.
            HOST alone means port 50051, or 443 with TLS. "grpc://", "http://" or "tcp://" may
            stand in front, or "grpcs://" or "https://", which imply `tls`.
        token: one of those in the server's `--tokens` file.
        tls: whether to encrypt. Any of the next three implies it.
        ca: a PEM file of the authority to trust, in place of the usual ones.
        cert, key: PEM files of a client certificate and its private key.
        timeout: for how many seconds to keep trying, so a server may still be starting.
    """
    endpoint = find_endpoint(address, token, tls, ca, cert, key)
    return _open(endpoint, checks.number("timeout", timeout))


def _open(endpoint: Endpoint, timeout: float) -> Session:
    deadline = time.monotonic() + timeout
    while True:
        try:
            return Session(Link(endpoint, deadline - time.monotonic()))
        except UnavailableError as error:
            if error.code != UnavailableError.code:
                raise  # The server has answered, and is full.
            if time.monotonic() + 2 * RETRY_SECONDS > deadline:
                raise UnavailableError(
                    f"no seqwire server answered at {endpoint.address} within {timeout:g} s. Start "
                    "one with `seqwire serve`, or call seqwire.local() for a private one. If one "
                    f"is there, check that both sides agree on TLS. Last attempt: {error}"
                ) from error.__cause__
        time.sleep(RETRY_SECONDS)


@reported_as("local")
def local(
    backend: str = "auto", *, models: Mapping[str, File] | None = None, dtype: str = "float32"
) -> Session:
    """Start a private server as a child process, and open a session with it.

    The server stops when the session ends or this process does. It needs the `server` extra,
    and does not run on Windows.

    Args:
        backend: "cuda", "cpu", or "auto" for the GPU if one works.
        models: model folders and checkpoints to serve, by name.
        dtype: in which the folders' graphs compute: "float32" or "float16".
    """
    checks.choice("backend", backend, ("auto", "cuda", "cpu"))
    checks.choice("dtype", dtype, ("float32", "float16"))
    if not isinstance(models, Mapping | None):
        raise checks.invalid("models", repr(models), 'paths by name, as in {"asr": "asr/"}')
    pairs = [os.fspath(part) for pair in (models or {}).items() for part in pair]
    check_can_serve()
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", "seqwire_server.private", backend, dtype, *pairs],
        stdin=subprocess.PIPE,  # It serves until this closes.
        stdout=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for this process to handle.
    )
    try:
        assert server.stdout is not None
        report = server.stdout.readline().decode().strip() or "see its output above"
        if not report.startswith(UNIX):
            raise UnavailableError(f"the server did not start: {report}")
        session = _open(Endpoint(report), STOP_SECONDS)
    except BaseException:
        _stop(server)
        raise
    session._link.after_end(lambda: _stop(server))
    return session


def _stop(server: "subprocess.Popen[bytes]") -> None:
    server.terminate()
    try:
        server.communicate(timeout=STOP_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()
        server.communicate()
