"""Read the files that secure a connection. Each function raises ValueError with the cause."""

import os
import ssl
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def _read(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"{path}: cannot read: {error.strerror}") from None


def read_authorizations(path: PathLike) -> list[str]:
    """Return the `authorization` header for each token in a file, which has one on a line."""
    lines = _read(path).removeprefix(b"\xef\xbb\xbf").splitlines()
    tokens = [line.strip() for line in lines if line.strip()]
    if not tokens or not all(33 <= byte < 127 for token in tokens for byte in token):
        raise ValueError(f"{path}: the token must be one word of printable ASCII")
    return [f"Bearer {token.decode()}" for token in tokens]


def read_authority(path: PathLike) -> bytes:
    """Return PEM certificates to trust."""
    content = _read(path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise ValueError(f"{path}: holds no PEM certificate") from None
    return content


def read_identity(certificate: PathLike | None, key: PathLike | None) -> tuple[bytes, bytes]:
    """Return a PEM key and its certificate chain. gRPC would not say what is wrong with them."""
    if not (certificate and key):
        raise ValueError("a TLS certificate and its key go together; give both")
    pair = _read(key), _read(certificate)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise ValueError(
            f"{certificate}, {key}: not a PEM certificate and its unencrypted key"
        ) from None
    return pair
