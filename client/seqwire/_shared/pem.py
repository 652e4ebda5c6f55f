"""Reading TLS certificates and keys."""

import codecs
import os
import re

from seqwire._shared.checks import invalid


def read_pem(argument: str, path: str | os.PathLike[str]) -> bytes:
    """Read a private key if the argument's name ends in "key", and certificates otherwise.

    An error does not repeat the path, in case that is the key itself.
    """
    try:
        with open(os.fspath(path), "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
            contents = file.read().replace(codecs.BOM_UTF8, b"")  # gRPC would skip its block.
    except OSError as error:
        raise invalid(argument, f"unreadable ({error.strerror})", "a PEM file's path") from None
    label = "PRIVATE KEY" if argument.endswith("key") else "CERTIFICATE"
    if not (found := re.search(rf"-----BEGIN [\w ]*{label}-----(\s*\n)?".encode(), contents)):
        raise invalid(argument, "a file of another kind", f"a PEM file with a {label.lower()}")
    if not found[1]:
        raise invalid(argument, "without line breaks", "a PEM file whose lines end in LF or CRLF")
    return contents
