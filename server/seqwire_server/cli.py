"""The options of the `seqwire` command."""

import enum
import math
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from seqwire._endpoint import find_endpoint
from seqwire.errors import SeqwireError
from seqwire_server import transport
from seqwire_server.logs import log_to_stderr
from seqwire_server.status import print_status
from seqwire_server.transport import Options

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class BackendName(enum.StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


def _option(name: str, meaning: str, **more: Any) -> Any:
    variable = f"SEQWIRE_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=meaning, **more)


def _size(name: str, meaning: str) -> Any:
    def parse(text: str) -> int:
        if found := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([KMGT])(i?)B?|B?)", text):
            power = " KMGT".index(found[2] or " ")
            if 0 < (size := int(float(found[1]) * (1024 if found[3] else 1000) ** power)) < 2**63:
                return size
        raise typer.BadParameter(f"{text!r} is no size such as 4GiB or 500MB")

    return _option(name, meaning, parser=parse, metavar="SIZE")


def _seconds(name: str, meaning: str) -> Any:
    def parse(text: str) -> float:
        if not 0 <= (seconds := float(text)) < math.inf:
            raise typer.BadParameter(f"{text!r} is no number of seconds")
        return seconds

    return _option(name, meaning, parser=parse, metavar="SECONDS")


def _models(given: list[str]) -> dict[str, Path]:
    models = {}
    for text in given:
        if not (found := re.fullmatch(r"([\w.-]{1,64})=(.+)", text)):
            raise typer.BadParameter(
                f"{text!r} is not NAME=FILE, with a name of letters and digits"
            )
        if found[1] in models:
            raise typer.BadParameter(f"two models are named {found[1]!r}")
        models[found[1]] = Path(found[2]).expanduser()
    return models


@app.callback()
def seqwire() -> None:
    """CTC loss, recurrent layers and Kaldi's matrices on a shared GPU, over gRPC."""


@app.command()
def serve(
    listen: Annotated[
        str, _option("listen", "HOST:PORT or unix:PATH. Port 0 picks one.")
    ] = Options.listen,
    backend: Annotated[
        BackendName, _option("backend", "auto takes the CPU if no GPU works.")
    ] = BackendName.AUTO,
    device: Annotated[int, _option("device", "Which GPU.", min=0)] = Options.device,
    memory: Annotated[int | None, _size("memory", "What all sessions may hold.")] = None,
    session_memory: Annotated[int | None, _size("session-memory", "What one may hold.")] = None,
    max_sessions: Annotated[
        int, _option("max-sessions", "How many may be open.", min=1, max=10**6)
    ] = Options.max_sessions,
    models: Annotated[
        list[str] | None,
        _option("model", "Serve a saved model to streams. May be repeated.", metavar="NAME=FILE"),
    ] = None,
    max_streams: Annotated[
        int, _option("max-streams", "How many may be open.", min=1, max=10**6)
    ] = Options.max_streams,
    max_batch: Annotated[
        int | None, _option("max-batch", "The streams in a batch. 1 turns batching off.", min=1)
    ] = None,
    lease: Annotated[
        float, _seconds("lease", "How long a session outlives its connection.")
    ] = Options.lease,
    grace: Annotated[
        float, _seconds("grace", "How long open sessions may go on after SIGTERM.")
    ] = Options.grace,
    tokens: Annotated[Path | None, _option("tokens", "A file of tokens, one a line.")] = None,
    tls_cert: Annotated[Path | None, _option("tls-cert", "The certificate chain, PEM.")] = None,
    tls_key: Annotated[Path | None, _option("tls-key", "Its private key, PEM.")] = None,
    tls_client_ca: Annotated[
        Path | None, _option("tls-client-ca", "Require client certificates that this signed.")
    ] = None,
    insecure: Annotated[bool, _option("insecure", "Admit anyone, beyond loopback.")] = False,
    metrics: Annotated[str | None, _option("metrics", "HOST:PORT for Prometheus.")] = None,
) -> None:
    """Serve one device until interrupted. Prints the address once it is ready."""
    given: dict[str, Any] = locals() | {"models": _models(models or [])}
    options = Options(**given)
    log_to_stderr()
    try:
        transport.serve(options, lambda address: print(f"listening on {address}", flush=True))
    except SeqwireError as error:
        sys.exit(f"seqwire: {error}")


@app.command()
def status(
    address: Annotated[
        str | None, typer.Argument(help="Default: $SEQWIRE_ADDRESS, else localhost:50051.")
    ] = None,
    tls: Annotated[bool, _option("tls", "Use TLS, with the usual authorities.")] = False,
    ca: Annotated[Path | None, _option("ca", "Use TLS, and trust this authority.")] = None,
    cert: Annotated[Path | None, _option("cert", "A client certificate.")] = None,
    key: Annotated[Path | None, _option("key", "Its private key.")] = None,
) -> None:
    """Describe a server, and fail unless it is SERVING. A token comes from $SEQWIRE_TOKEN."""
    try:
        serving = print_status(find_endpoint(address, None, tls or None, ca, cert, key))
    except SeqwireError as error:
        sys.exit(f"seqwire: {error}")
    sys.exit(0 if serving else 1)
