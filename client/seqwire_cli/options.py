"""An option's value comes from its flag, else from its environment variable, else by default."""

import argparse
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple


class Option(NamedTuple):
    name: str  # A flag, or without dashes a positional argument, which has no variable.
    meaning: str
    default: object = None
    parse: Callable[[Any], object] = str  # Refuses with a ValueError. With `split`, gets a list.
    metavar: str | None = "FILE"  # A switch has none.
    split: Callable[[str], list[str]] | None = None  # Lets the flag repeat; splits the variable.
    needed: bool = False
    several: bool = False  # Of a positional argument, whose `parse` then gets a list.
    short: str | None = None  # Another spelling of a flag.

    @property
    def key(self) -> str:
        return self.name.lstrip("-").replace("-", "_")

    @property
    def variable(self) -> str | None:
        return f"SEQWIRE_{self.key.upper()}" if self.name.startswith("-") else None


def add_options(parser: argparse.ArgumentParser, options: Iterable[Option]) -> None:
    for each in options:
        default = "" if each.default is None else f"; default: {each.default}"
        text = f"{each.meaning} [${each.variable}{default}]"
        if not each.variable:
            count: Any = "+" if each.several else None if each.needed else "?"
            parser.add_argument(each.name, nargs=count, metavar=each.metavar, help=each.meaning)
        elif each.metavar:
            action = "append" if each.split else "store"
            names = filter(None, (each.short, each.name))
            parser.add_argument(*names, action=action, metavar=each.metavar, help=text)
        else:
            parser.add_argument(each.name, action="store_const", const="1", help=text)


def join_values(options: Iterable[Option], words: list[str]) -> Iterator[str]:
    """Spell each as --flag=value, or argparse would refuse a value that begins with a dash."""
    flags, rest = {each.name for each in options if each.variable and each.metavar}, iter(words)
    for word in rest:
        value = next(rest, None) if word in flags else None
        yield word if value is None else f"{word}={value}"


def read_options(options: Iterable[Option], given: argparse.Namespace) -> dict[str, Any]:
    values = {}
    for each in options:
        source, text = each.name, getattr(given, each.key)
        if text is None and each.variable and (found := os.environ.get(each.variable)):
            source, text = f"{each.name} (${each.variable})", (each.split or str)(found)
        if text is None and each.needed:
            raise argparse.ArgumentError(None, f"{each.name} is needed")
        try:
            values[each.key] = each.default if text is None else each.parse(text)
        except (TypeError, ValueError) as error:
            raise argparse.ArgumentError(None, f"{source}: {error}") from None
    return values


def parse_switch(text: str) -> bool:
    on = (word := text.strip().lower()) in ("1", "true", "t", "yes", "y", "on")
    if not on and word not in ("0", "false", "f", "no", "n", "off", ""):
        raise ValueError(f"{text!r} is not 1 or 0")
    return on


def parse_choice(choices: Sequence[str], text: str) -> str:
    if text not in choices:
        raise ValueError(f"{text!r} is not {', '.join(choices[:-1])} or {choices[-1]}")
    return text


def parse_integer(text: str, least: int = 1, most: float = math.inf) -> int:
    found = re.fullmatch(r"\s*([+-]?\d+(?:_\d+)*)(?:\.0+)?\s*", text)
    if not (found and least <= int(found[1]) <= most):
        raise ValueError(f"{text!r} is no whole number in [{least}, {most}]")
    return int(found[1])


def choice(name: str, meaning: str, choices: Sequence[str]) -> Option:
    """The first is the default."""
    return Option(name, meaning, choices[0], partial(parse_choice, choices), "|".join(choices))


def parse_file(text: str) -> Path:
    if os.access(text, os.F_OK) and not os.access(text, os.R_OK):
        raise ValueError(f"{text!r} is not readable")
    return Path(text)
