"""Picks a subcommand: a module with `OPTIONS` and a `run`, whose docstring is its help."""

import argparse
import io
import os
import sys

from seqwire.errors import SeqwireError
from seqwire_cli import align, export, serve, status, transcribe
from seqwire_cli.options import add_options, join_values

COMMANDS = {
    "serve": serve,
    "status": status,
    "export": export,
    "transcribe": transcribe,
    "align": align,
}
ABOUT = "Serve and train sequence models on a shared GPU, over gRPC."


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As standard error does.
    parser = argparse.ArgumentParser("seqwire", description=ABOUT, allow_abbrev=False)
    parsers = parser.add_subparsers(dest="command", title="commands")
    for name, command in COMMANDS.items():
        about = command.run.__doc__
        own = parsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        add_options(own, command.OPTIONS)
    every_option = [option for command in COMMANDS.values() for option in command.OPTIONS]
    given = parser.parse_args(join_values(every_option, sys.argv[1:]))
    if given.command is None:
        parser.print_help()
        sys.exit(2)
    try:
        COMMANDS[given.command].run(given)
    except argparse.ArgumentError as error:
        parsers.choices[given.command].error(str(error))
    except SeqwireError as error:
        sys.exit(f"seqwire: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or the last flush would fail too.
        sys.exit(1)
    except OSError as error:
        sys.exit(f"seqwire: {error}")
