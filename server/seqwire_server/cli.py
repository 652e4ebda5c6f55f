"""The options of the `seqwire` command."""

import enum
import logging
import sys
from typing import Annotated

import typer

from seqwire.errors import SeqwireError
from seqwire_server.transport import serve as run_server
from seqwire_server.transport.address import is_private

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class BackendName(enum.StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


@app.callback()
def seqwire() -> None:
    """CTC loss and recurrent layers on a shared GPU, over gRPC."""


@app.command()
def serve(
    listen: Annotated[
        str,
        typer.Option(envvar="SEQWIRE_LISTEN", help="HOST:PORT or unix:PATH. Port 0 picks one."),
    ] = "127.0.0.1:50051",
    backend: Annotated[
        BackendName,
        typer.Option(envvar="SEQWIRE_BACKEND", help="auto takes the CPU if no GPU works."),
    ] = BackendName.AUTO,
    device: Annotated[int, typer.Option(envvar="SEQWIRE_DEVICE", min=0, help="Which GPU.")] = 0,
    insecure: Annotated[
        bool,
        typer.Option(
            "--insecure", envvar="SEQWIRE_INSECURE", help="Allow an address beyond loopback."
        ),
    ] = False,
) -> None:
    """Serve one device until interrupted. Prints the address once it is ready."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        if not is_private(listen) and not insecure:
            sys.exit(
                f"seqwire: anyone who can reach {listen} could use the device and read the "
                "traffic. Add --insecure to accept that, or use an SSH tunnel."
            )
        run_server(listen, backend.value, device, _announce)
    except SeqwireError as error:
        sys.exit(f"seqwire: {error}")


def _announce(address: str) -> None:
    print(f"listening on {address}", flush=True)
