"""`seqwire export`. PyTorch loads only after the options are read."""

import argparse
from pathlib import Path

from seqwire.errors import UnavailableError
from seqwire_cli.options import Option, read_options

MODULES = ("onnx", "torch", "transformers")

OPTIONS = (
    Option("source", "A name on Hugging Face's hub, or a folder.", metavar="SOURCE", needed=True),
    Option("folder", "Where to write the model.", parse=Path, metavar="FOLDER", needed=True),
)


def run(given: argparse.Namespace) -> None:
    """Turn a CTC model of the transformers library into a model folder."""
    options = read_options(OPTIONS, given)
    try:
        from seqwire_cli.exporter import export
    except ModuleNotFoundError as error:
        if error.name not in MODULES:
            raise
        raise UnavailableError(
            f"{error}. This needs the `export` extra; in a clone of seqwire, "
            "run: pip install '.[export]'"
        ) from error
    export(options["source"], options["folder"].expanduser())
    print(f"wrote {options['folder']}")
