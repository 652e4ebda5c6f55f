"""The options of the `seqwire` command. Only `serve` loads the server."""

import enum
import logging
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from seqwire._endpoint import find_endpoint
from seqwire_server import defaults
from seqwire_server.logs import log_to_stderr
from seqwire_server.option_values import (
    parse_listen,
    parse_metrics,
    parse_models,
    parse_seconds,
    parse_size,
    split_models,
)
from seqwire_server.status import print_status

log = logging.getLogger(__name__)

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class BackendName(enum.StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


def _option(name: str, meaning: str, **more: Any) -> Any:
    variable = f"SEQWIRE_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=meaning, **more)


def _size(name: str, meaning: str) -> Any:
    return _option(name, meaning, parser=lambda text: parse_size(f"--{name}", text), metavar="SIZE")


def _seconds(name: str, meaning: str) -> Any:
    return _option(name, meaning, parser=parse_seconds, metavar="SECONDS")


def _on_command_line(context: typer.Context, parameter: str) -> bool:
    source = context.get_parameter_source(parameter)
    return source is not None and source.name == "COMMANDLINE"


def _warn_of_ignored_variables(context: typer.Context) -> None:
    for option in context.command.params:
        empty = os.environ.get(str(option.envvar)) == ""
        if empty and not _on_command_line(context, str(option.name)):
            effect = "calls need no token" if option.name == "tokens" else "it is ignored"
            log.warning(f"{option.envvar} is empty, so {effect}")
    if os.environ.get("SEQWIRE_TOKEN") and not context.params["tokens"]:
        log.warning("SEQWIRE_TOKEN is for clients. Without --tokens, calls need no token")


@app.callback()
def seqwire() -> None:
    """CTC loss, recurrent layers and Kaldi's matrices on a shared GPU, over gRPC."""
    log_to_stderr()  # Before a command's options are read, since some draw warnings.


@app.command()
def serve(
    context: typer.Context,
    listen: Annotated[
        str, _option("listen", "HOST:PORT or unix:PATH. Port 0 picks one.")
    ] = defaults.LISTEN,
    backend: Annotated[
        BackendName, _option("backend", "auto takes the CPU if no GPU works.")
    ] = BackendName.AUTO,
    device: Annotated[int, _option("device", "Which GPU.", min=0)] = defaults.DEVICE,
    memory: Annotated[int | None, _size("memory", "What all sessions may hold.")] = None,
    session_memory: Annotated[int | None, _size("session-memory", "What one may hold.")] = None,
    max_sessions: Annotated[
        int, _option("max-sessions", "How many may be open.", min=1, max=10**6)
    ] = defaults.MAX_SESSIONS,
    models: Annotated[
        list[str] | None,
        _option("model", "Serve a saved model to streams. May be repeated.", metavar="NAME=FILE"),
    ] = None,
    max_streams: Annotated[
        int, _option("max-streams", "How many may be open.", min=1, max=10**6)
    ] = defaults.MAX_STREAMS,
    max_batch: Annotated[
        int | None, _option("max-batch", "The streams in a batch. 1 turns batching off.", min=1)
    ] = None,
    lease: Annotated[
        float, _seconds("lease", "How long a session outlives its connection.")
    ] = defaults.LEASE_SECONDS,
    grace: Annotated[
        float, _seconds("grace", "How long open sessions may go on after SIGTERM.")
    ] = defaults.GRACE_SECONDS,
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
    given: dict[str, Any] = {name: value for name, value in locals().items() if name != "context"}
    _warn_of_ignored_variables(context)
    if not _on_command_line(context, "models"):  # Typer has split the variable at every space.
        models = split_models(os.environ.get("SEQWIRE_MODEL", ""))
    given["models"] = parse_models(models or [])
    given["listen"] = parse_listen(listen, tls=bool(tls_cert))
    given["metrics"] = metrics and parse_metrics(metrics)

    from seqwire_server import transport

    options = transport.Options(**given)
    transport.serve(options, lambda address: print(f"listening on {address}", flush=True))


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
    serving = print_status(find_endpoint(address, None, tls or None, ca, cert, key))
    sys.exit(0 if serving else 1)
