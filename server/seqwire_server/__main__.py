"""The `seqwire` command."""

import io
import sys

from seqwire._shared.platform import check_can_serve
from seqwire.errors import SeqwireError
from seqwire_server.extra import needing_the_extra


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As standard error does.
    try:
        if sys.argv[1:2] == ["serve"] and "--help" not in sys.argv:
            check_can_serve()  # First, since installing the extra would not help.
        with needing_the_extra():
            from seqwire_server.cli import app

            app(prog_name="seqwire")
    except SeqwireError as error:
        sys.exit(f"seqwire: {error}")


if __name__ == "__main__":
    main()
