"""Who may call: TLS, client certificates and bearer tokens."""

import logging
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from grpc_health.v1 import health

from seqwire._shared.pem import read_pem
from seqwire.errors import AuthenticationError, InvalidArgumentError
from seqwire_server.transport.address import is_private
from seqwire_server.transport.metrics import Counts
from seqwire_server.transport.options import Options
from seqwire_server.transport.people import People

log = logging.getLogger(__name__)


def check_exposure(options: Options) -> None:
    if is_private(options.listen):
        return
    if not (options.tokens or options.tls_client_ca or options.insecure):
        raise InvalidArgumentError(
            f"anyone who can reach {options.listen} could use the device. Give --tokens or "
            "--tls-client-ca, or --insecure to accept that."
        )
    if not options.tls_cert:
        log.warning("without --tls-cert, tokens and tensors cross the network in the clear")


def tls_credentials(options: Options) -> grpc.ServerCredentials | None:
    cert, key, client_ca = options.tls_cert, options.tls_key, options.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise InvalidArgumentError("TLS needs both --tls-cert and --tls-key")
    pair = read_pem("--tls-key", key), read_pem("--tls-cert", cert)
    roots = read_pem("--tls-client-ca", client_ca) if client_ca else None
    try:  # gRPC would say only that it cannot listen.
        trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trial.load_cert_chain(cert, key, password="")
        if client_ca:
            trial.load_verify_locations(client_ca)
    except ssl.SSLError as error:
        raise InvalidArgumentError(
            f"TLS needs certificates, and the unencrypted key of --tls-cert: {error}"
        ) from None
    return grpc.ssl_server_credentials([pair], roots, require_client_auth=roots is not None)


class TokenCheck(grpc.aio.ServerInterceptor):
    """Refuses a call without a known token before reading its request. Health needs none."""

    def __init__(self, people: People, counts: Counts) -> None:
        self._people, self._counts = people, counts

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        call = handler_call_details
        try:
            if not call.method.startswith(f"/{health.SERVICE_NAME}/"):
                self._people.identify(call.invocation_metadata)
        except AuthenticationError as error:
            why = error.message
        else:
            return await continuation(call)

        async def refuse(_: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:
            self._counts.refusals["token"] += 1
            log.warning("call refused", extra={"peer": context.peer(), "method": call.method[:200]})
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, why)

        return grpc.stream_stream_rpc_method_handler(refuse)
