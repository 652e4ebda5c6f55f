"""`seqwire serve`. The server loads only after the options are read."""

import argparse
import logging
import math
import os
import re
from functools import partial
from pathlib import Path

from seqwire._shared.address import asks_for_tls, to_target, without_scheme
from seqwire._shared.checks import invalid
from seqwire._shared.platform import check_can_serve
from seqwire_cli.options import (
    Option,
    choice,
    parse_file,
    parse_integer,
    parse_switch,
    read_options,
)
from seqwire_server import defaults
from seqwire_server.extra import needing_the_extra
from seqwire_server.logs import log_to_stderr
from seqwire_server.model_names import MAX_LENGTH, find_model, is_model_name
from seqwire_server.sizes import parse_size

log = logging.getLogger(__name__)


def parse_seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{text!r} is no number of seconds, such as 30 or 0.5")
    return seconds


def split_models(text: str) -> list[str]:
    """Split at each space that NAME= follows. Any other space is part of a path."""
    models: list[str] = []
    for space, word in re.findall(r"(\s*)(\S+)", text.strip()):
        name, equals, _ = word.partition("=")
        if models and not (equals and is_model_name(name)):
            models[-1] += space + word
        else:
            models.append(word)
    return models


def parse_models(given: list[str]) -> dict[str, Path]:
    models: dict[str, Path] = {}
    for text in given:
        name, _, path = text.partition("=")
        if not (path and is_model_name(name)):
            raise ValueError(
                f"{text!r} is not NAME=PATH, with a name of up to {MAX_LENGTH} letters and digits"
            )
        if name in models:
            raise ValueError(f"two models are named {name!r}")
        if find_model(models, name):
            log.warning("two models' names differ only in Unicode form", extra={"model": name})
        models[name] = Path(path).expanduser()
    return models


def parse_listen(text: str, *, tls: bool) -> str:
    if asks_for_tls(text) and not tls:
        raise invalid("--listen", repr(text), "HOST:PORT, or --tls-cert and --tls-key as well")
    return to_target("--listen", text, tls=tls)


_size = partial(Option, metavar="SIZE")
_seconds = partial(Option, parse=parse_seconds, metavar="SECONDS")
_count = partial(Option, parse=partial(parse_integer, least=1, most=10**6), metavar="N")

OPTIONS = (
    Option("--listen", "Port 0 picks one.", defaults.LISTEN, metavar="HOST:PORT|unix:PATH"),
    choice("--backend", "auto takes cpu if no GPU works.", ("auto", "cuda", "cpu")),
    Option("--device", "Which GPU.", defaults.DEVICE, partial(parse_integer, least=0), "N"),
    _size("--memory", "What all sessions may hold.", parse=partial(parse_size, "--memory")),
    _size("--session-memory", "What one may hold.", parse=partial(parse_size, "--session-memory")),
    _count("--max-sessions", "How many may be open.", defaults.MAX_SESSIONS),
    Option("--model", "To serve; may repeat.", None, parse_models, "NAME=PATH", split_models),
    choice("--dtype", "In which model folders compute.", ("float32", "float16")),
    _count("--max-streams", "How many may be open.", defaults.MAX_STREAMS),
    _count("--max-batch", "The streams in a batch. 1 turns batching off.", parse=parse_integer),
    _seconds("--lease", "How long a session outlives its connection.", defaults.LEASE_SECONDS),
    _seconds("--grace", "How long open sessions may go on after SIGTERM.", defaults.GRACE_SECONDS),
    Option("--tokens", "A file of tokens, one a line, with names and limits.", parse=parse_file),
    Option("--tls-cert", "The certificate chain, PEM.", parse=parse_file),
    Option("--tls-key", "Its private key, PEM.", parse=parse_file),
    Option("--tls-client-ca", "Require client certificates that this signed.", parse=parse_file),
    Option("--insecure", "Admit anyone, beyond loopback.", False, parse_switch, None),
    Option("--metrics", "For Prometheus.", metavar="HOST:PORT"),
)


def run(given: argparse.Namespace) -> None:
    """Serve one device until interrupted. Prints the address once it is ready."""
    check_can_serve()  # First, since installing the extra would not help.
    log_to_stderr()  # Before the options are read, since some draw warnings.
    options = read_options(OPTIONS, given)
    for each in OPTIONS:
        if getattr(given, each.key) is None and os.environ.get(str(each.variable)) == "":
            effect = "calls need no token" if each.name == "--tokens" else "it is ignored"
            log.warning(f"{each.variable} is empty, so {effect}")
    if os.environ.get("SEQWIRE_TOKEN") and not options["tokens"]:
        log.warning("SEQWIRE_TOKEN is for clients. Without --tokens, calls need no token")
    options["models"] = options.pop("model") or {}
    options["listen"] = parse_listen(options["listen"], tls=bool(options["tls_cert"]))
    if metrics := options["metrics"]:
        if asks_for_tls(metrics):
            raise invalid("--metrics", repr(metrics), "HOST:PORT, since metrics are in plain HTTP")
        options["metrics"] = without_scheme(metrics).removesuffix("/metrics")
    with needing_the_extra():
        from seqwire_server.transport import Options, serve

        serve(Options(**options), lambda address: print(f"listening on {address}", flush=True))
