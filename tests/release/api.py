"""Describes the public API of whichever seqwire is imported, and compares two descriptions."""

import dataclasses
import dis
import importlib
import inspect
import json
import subprocess
import sys

from seqwire_cli.main import COMMANDS

MODULES = "seqwire", *(f"seqwire.{name}" for name in ("aio", "errors", "kaldi", "text", "torch"))

# Python makes these for every class, or for dataclasses and named tuples, as its version sees fit.
_GENERATED = {
    "__annotate__", "__annotate_func__", "__class_getitem__", "__delattr__", "__getnewargs__",
    "__init_subclass__", "__new__", "__init__", "__replace__", "__setattr__",
}  # fmt: skip
_POSITIONAL = "POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"
_VARIADIC = "VAR_POSITIONAL", "VAR_KEYWORD"
_INTERNAL = "link", "handle", "exchange"  # A constructor that begins with one is not for users.

# Prints the variables that a client asks for, as it fails to find a server.
_CONNECT = """
import json, os, seqwire
os.environ["SEQWIRE_ADDRESS"] = "unix:absent"
asked, get = set(), type(os.environ).__getitem__
type(os.environ).__getitem__ = lambda self, name: asked.add(name) or get(self, name)
try:
    seqwire.connect(timeout=0)
except seqwire.SeqwireError:
    print(json.dumps(sorted(name for name in asked if name.startswith("SEQWIRE_"))))
"""


def public_objects():
    for name in MODULES:
        module = importlib.import_module(name)
        for member in module.__all__:
            yield f"{name}.{member}", getattr(module, member)


def own_members(kind):
    """Those that a class has from seqwire's code, without the private ones."""
    names = {
        name
        for base in kind.__mro__
        if base.__module__.startswith("seqwire")
        for name, value in vars(base).items()
        if not name.startswith("_") or (name.endswith("__") and inspect.isfunction(value))
    }
    return sorted(names - _GENERATED)


def describe():
    """A flat table."""
    table, objects = {}, dict(public_objects())
    for name, value in objects.items():
        table[name] = _signature(value)
        if not inspect.isclass(value):
            continue
        bases = [other for other, base in objects.items() if base in value.__mro__[1:]]
        bases += [base.__name__ for base in value.__mro__ if not base.__module__.startswith("seq")]
        table[name]["bases"] = sorted({*bases} - {"Generic", "object"})
        table |= {f"{name}.{attribute}": {} for attribute in _attributes(value)}
        for member in own_members(value):
            is_special = member.startswith("__")
            table[f"{name}.{member}"] = {} if is_special else _signature(getattr(value, member))
    table |= _command_line()
    asked = subprocess.run([sys.executable, "-c", _CONNECT], capture_output=True, check=True)
    return table | {f"connect ${name}": {} for name in json.loads(asked.stdout)}


def _attributes(kind):
    """A dataclass's fields, or what a constructor assigns."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if not (kind.__module__.startswith("seqwire") and inspect.isfunction(kind.__init__)):
        return []
    steps = dis.get_instructions(inspect.unwrap(kind.__init__))
    return [step.argval for step in steps if step.opname == "STORE_ATTR" and step.argval[0] != "_"]


def _signature(value):
    parameters = _parameters(value) if callable(value) else []
    says_nothing = all(kind in _VARIADIC for _, kind, *_ in parameters)
    return {} if says_nothing or parameters[0][0] in _INTERNAL else {"parameters": parameters}


def _parameters(function):
    """Each is its name, its kind and, if it has one, its default."""
    return [
        [each.name, each.kind.name, *[repr(each.default)] * (each.default is not each.empty)]
        for each in inspect.signature(function).parameters.values()
    ]


def _command_line():
    return {
        f"seqwire {name} {option.name}": {
            "variable": option.variable,
            "default": str(option.default),
            "repeats": option.split is not None,
        }
        for name, command in COMMANDS.items()
        for option in command.OPTIONS
    }


def breaks(released, present):
    """What a program that was written against one description would miss in the other."""
    for name, was in released.items():
        if (now := present.get(name)) is None:
            yield f"{name} is gone"
            continue
        for key, value in was.items():
            if key == "parameters":
                yield from (f"{name}: {why}" for why in _changes(value, now.get(key, [])))
            elif not (set(value) <= set(now[key]) if key == "bases" else value == now[key]):
                yield f"{name}: {key} was {value}, and is {now[key]}"


def _changes(released, present):
    places = {name: place for place, (name, *_) in enumerate(present)}
    for place, (name, kind, *default) in enumerate(released):
        if kind in _VARIADIC:
            if kind not in (each[1] for each in present):
                yield f"*{name} is gone"
        elif name not in places:
            yield f"{name} is gone"
        else:
            _, new_kind, *new_default = present[places[name]]
            moved = kind in _POSITIONAL and places[name] != place
            if moved or new_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
                yield f"{name} is passed in another way"
            if default and default != new_default:
                yield f"{name} has another default"
    known = {name for name, *_ in released}
    for name, kind, *default in present:
        if not (name in known or default or kind in _VARIADIC):
            yield f"{name} is new, and has no default"
