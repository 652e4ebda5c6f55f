"""Reading the values of `seqwire serve`'s options: sizes, times, models and addresses."""

import logging
import math
import re
from pathlib import Path

import typer

from seqwire._shared.address import asks_for_tls, to_target, without_scheme
from seqwire._shared.rules.checks import invalid
from seqwire_server.model_names import MAX_LENGTH, find_model, is_model_name

log = logging.getLogger(__name__)

LEAST_LIKELY_BYTES = 1 << 20  # A smaller number with no unit has probably lost it.


def parse_size(option: str, text: str) -> int:
    """Bytes. In either case of letters, G and GB are 10^9, and Gi and GiB are 2^30."""
    pattern = r"(\d{1,18}(?:\.\d*)?|\.\d+)\s*(([KMGT])(I?)B?|B?)"
    if found := re.fullmatch(pattern, text.strip().upper()):
        number, unit, prefix, binary = found.groups()
        size = float(number) * (1024 if binary else 1000) ** " KMGT".index(prefix or " ")
        if 1 <= size < 2**63:
            if not unit and size < LEAST_LIKELY_BYTES:
                log.warning(f"{option} {number} means {int(size)} bytes. Give a unit, as in 4GiB")
            return int(size)
    raise typer.BadParameter(f"{text!r} is no size such as 4GiB or 500MB")


def parse_seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise typer.BadParameter(f"{text!r} is no number of seconds, such as 30 or 0.5")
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
            raise typer.BadParameter(
                f"{text!r} is not NAME=FILE, with a name of up to {MAX_LENGTH} letters and digits"
            )
        if name in models:
            raise typer.BadParameter(f"two models are named {name!r}")
        if find_model(models, name):
            log.warning("two models' names differ only in Unicode form", extra={"model": name})
        models[name] = Path(path).expanduser()
    return models


def parse_listen(text: str, *, tls: bool) -> str:
    if asks_for_tls(text) and not tls:
        raise invalid("--listen", repr(text), "HOST:PORT, or --tls-cert and --tls-key as well")
    return to_target("--listen", text, tls=tls)


def parse_metrics(text: str) -> str:
    if asks_for_tls(text):
        raise invalid("--metrics", repr(text), "HOST:PORT, since metrics are in plain HTTP")
    return without_scheme(text).removesuffix("/metrics")
