"""A server's certificate and tokens, which can be replaced while it runs."""

import hmac
import logging
import ssl
from dataclasses import dataclass, field, fields

import grpc

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm_proto import secrets
from rbmlm_server.errors import CallError, Status

_logger = logging.getLogger("rbmlm")


def _canonical(authorization: str) -> bytes:
    """The scheme's case, and the number of spaces after it, mean nothing (RFC 9110, 11.1)."""
    scheme, _, token = authorization.encode(errors="surrogatepass").partition(b" ")
    return scheme.lower() + b" " + token.strip()


@dataclass
class Credentials:
    """The files that were named. Each is None if its check is off."""

    tls_cert: PathLike | None
    tls_key: PathLike | None
    tls_client_ca: PathLike | None
    token_file: PathLike | None
    _authorizations: list[bytes] = field(default_factory=list, init=False, repr=False)
    _tls: grpc.ServerCertificateConfiguration | None = field(default=None, init=False)
    # Any earlier value hands each new connection to the latest one.
    http_tls: ssl.SSLContext | None = field(default=None, init=False)

    def load(self) -> None:
        """Read the files, and apply them all or none."""
        for option in fields(self):
            if getattr(self, option.name) == "":
                raise InputError(
                    f"--{option.name.replace('_', '-')} (or RBMLM_{option.name.upper()}) is empty, "
                    "as from a shell variable that is not set; name a file, or leave it out"
                )
        try:
            tls = self._read_tls()
            http_tls = self._read_http_tls() if tls else None
            headers = secrets.read_authorizations(self.token_file) if self.token_file else []
        except (ValueError, OSError) as error:
            raise InputError(str(error)) from None
        self._tls, self.http_tls = tls, http_tls
        self._authorizations = list(map(_canonical, headers))

    def check_token(self, authorization: str) -> None:
        """Raise CallError if a token is required, and this header has none of the current ones."""
        if accepted := self._authorizations:
            given = _canonical(authorization)
            if not any(hmac.compare_digest(given, each) for each in accepted):
                raise CallError(Status.UNAUTHENTICATED, "the bearer token is missing or wrong")

    def check_exposed(self, address: str, no_auth: bool) -> None:
        """Raise InputError if anyone could call an address beyond loopback, unless `no_auth`."""
        if not (self.token_file or self.tls_client_ca or no_auth):
            raise InputError(
                f"{address} is beyond loopback, so anyone who reaches it could download the "
                "model; give --token-file (RBMLM_TOKEN_FILE) or --tls-client-ca, or allow that "
                "with --no-auth (RBMLM_NO_AUTH=1; in Python, no_auth=True)"
            )
        if not self.tls_cert:
            _logger.warning(
                "%s is beyond loopback and has no TLS: %s in the clear",
                address,
                "the token and all text travel" if self.token_file else "all text travels",
                extra={"event": "insecure"},
            )

    def _read_tls(self) -> grpc.ServerCertificateConfiguration | None:
        if not (self.tls_cert or self.tls_key or self.tls_client_ca):
            return None
        authority = secrets.read_authority(self.tls_client_ca) if self.tls_client_ca else None
        identity = secrets.read_identity(self.tls_cert, self.tls_key)
        return grpc.ssl_server_certificate_configuration([identity], authority)

    def _read_http_tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.tls_cert or "", self.tls_key)
        if self.tls_client_ca:
            context.load_verify_locations(self.tls_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
        # A resumed session would outlive the authority that vouched for its client.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        context.sni_callback = lambda connection, *_: setattr(connection, "context", self.http_tls)
        return context

    def reload(self) -> None:
        """Read the files again. If one is bad, the old ones stay in force."""
        try:
            self.load()
        except InputError as error:
            details = {"event": "credentials_failed"}
            _logger.error("keeping the old certificates and tokens: %s", error, extra=details)
            return
        if self._tls or self.token_file:
            _logger.info("read the certificates and tokens again", extra={"event": "credentials"})

    def for_grpc(self) -> grpc.ServerCredentials | None:
        """Return credentials that give each new connection the latest certificate."""
        if not (offered := self._tls):
            return None

        def if_changed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal offered
            before, offered = offered, self._tls
            return None if offered is before else offered

        return grpc.dynamic_ssl_server_credentials(
            offered,
            if_changed,  # type: ignore[arg-type]
            bool(self.tls_client_ca),
        )
