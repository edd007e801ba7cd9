"""A client's options."""

from dataclasses import dataclass

from rbmlm.errors import InputError
from rbmlm.files import PathLike

MAX_RETRIES = 4


@dataclass(frozen=True)
class Connection:
    """The options of `Client` and `AsyncClient`, which take these fields as keywords.

    Attributes:
        address: `HOST:PORT`, `unix:PATH` or `dns://NAME_SERVER/HOST:PORT`; or several, separated
            by commas.
        model: The model's name on the server. Empty means the default model.
        model_hash: If set, no other model is accepted.
        timeout: Seconds for each call, with all its attempts.
        retries: How often, up to 4, to try again while no server can be reached. With 0, a busy
            server is not waited for either.
        in_flight: How many batches of a large input are sent before their replies come.
        tls: Use TLS, trusting the public authorities. The next three imply it.
        tls_ca: A PEM file of the authority to trust.
        tls_cert: The client's PEM certificate, for mutual TLS.
        tls_key: The PEM key of that certificate.
        tls_name: The name in the server's certificate, if it is not the first host's.
        token_file: A file whose first line is the bearer token.

    Raises:
        InputError: A number is out of range, or a TLS or token option is an empty string.
    """

    address: str
    model: str = ""
    model_hash: str = ""
    timeout: float = 60.0
    retries: int = MAX_RETRIES
    in_flight: int = 4
    tls: bool = False
    tls_ca: PathLike | None = None
    tls_cert: PathLike | None = None
    tls_key: PathLike | None = None
    tls_name: str | None = None
    token_file: PathLike | None = None

    def __post_init__(self) -> None:
        if not (0 < self.timeout < 1e9 and self.in_flight >= 1):
            raise InputError("timeout and in_flight must be positive")
        if not 0 <= self.retries <= MAX_RETRIES:
            raise InputError(f"retries must be from 0 to {MAX_RETRIES}")
        for name in ("tls", "tls_ca", "tls_cert", "tls_key", "token_file"):
            if getattr(self, name) == "":  # an unset shell variable must not turn a check off
                raise InputError(f"{name} is empty; give it a value, or leave it out")
