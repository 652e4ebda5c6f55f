"""How flags and variables become the server's options. No server starts."""

import os
import sys
from pathlib import Path

import pytest

from seqwire_cli import serve
from seqwire_cli.main import main
from seqwire_server import transport


@pytest.fixture
def seqwire(monkeypatch):
    """Runs the command, and returns the options that it would have served with."""
    served = []
    monkeypatch.setattr(transport, "serve", lambda options, _: served.append(options))
    monkeypatch.setattr(serve, "log_to_stderr", lambda: None)
    for name in [name for name in os.environ if name.startswith("SEQWIRE_")]:
        monkeypatch.delenv(name)

    def run(line, **variables):
        monkeypatch.setattr(sys, "argv", ["seqwire", *line.split()])
        for name, value in variables.items():
            monkeypatch.setenv(f"SEQWIRE_{name}", value)
        main()
        return served.pop()

    return run


def test_the_defaults_are_the_servers(seqwire):
    assert seqwire("serve") == transport.Options()


@pytest.mark.parametrize(
    ("flags", "variables", "expected"),
    [
        ("--device=1 --max-sessions 1000000", {}, {"device": 1, "max_sessions": 10**6}),
        ("--device x --device 2", {}, {"device": 2}),
        (
            "--device 1 --insecure",
            {"DEVICE": "x", "INSECURE": "0"},
            {"device": 1, "insecure": True},
        ),
        ("", {"DEVICE": " 3 ", "MAX_BATCH": "2.0"}, {"device": 3, "max_batch": 2}),
        ("--tokens -x", {}, {"tokens": Path("-x")}),
        ("--model a=b --model -c=d", {}, {"models": {"a": Path("b"), "-c": Path("d")}}),
        *(("", {"INSECURE": on}, {"insecure": True}) for on in ["1", "TRUE", "yes", "on", " y"]),
        *(("", {"INSECURE": off}, {}) for off in ["0", "False", "no", "off", " ", ""]),
    ],
)
def test_a_flag_overrules_a_variable_which_overrules_the_default(
    seqwire, flags, variables, expected
):
    assert seqwire(f"serve {flags}", **variables) == transport.Options(**expected)


@pytest.mark.parametrize(
    ("line", "variables", "named"),
    [
        ("serve --device -1", {}, "--device"),
        ("serve --device 1.5", {}, "--device"),
        ("serve --max-sessions 1000001", {}, "--max-sessions"),
        ("serve --max-streams 0", {}, "--max-streams"),
        ("serve --max-batch 0", {}, "--max-batch"),
        ("serve --backend CPU", {}, "--backend"),
        ("serve --model x", {}, "--model"),
        ("serve --memory=", {}, "--memory"),
        ("serve --tokens", {}, "--tokens"),
        ("serve --insecure=1", {}, "--insecure"),
        ("serve --insec", {}, "--insec"),
        ("serve", {"INSECURE": "maybe"}, "--insecure ($SEQWIRE_INSECURE)"),
        ("status unix:absent", {"TLS": "2"}, "--tls ($SEQWIRE_TLS)"),
        ("abacus", {}, "abacus"),
    ],
)
def test_a_bad_value_exits_with_2_and_is_named(seqwire, capsys, line, variables, named):
    with pytest.raises(SystemExit, match=r"^2$"):
        seqwire(line, **variables)
    assert named in capsys.readouterr().err.splitlines()[-1]


def test_without_a_command_the_commands_are_listed(seqwire, capsys):
    with pytest.raises(SystemExit, match=r"^2$"):
        seqwire("")
    assert "Describe a server" in capsys.readouterr().out


def test_help_shows_variables_and_defaults(seqwire, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        seqwire("serve --help")
    shown = " ".join(capsys.readouterr().out.split())
    assert "[$SEQWIRE_MAX_SESSIONS; default: 1024]" in shown
    assert "[$SEQWIRE_TLS_KEY]" in shown
