"""Addresses as users write them: `HOST:PORT`, `[::1]:PORT` or `unix:PATH`."""

import socket


def unix_path(address: str) -> str | None:
    """Return the socket file of a `unix:` address, or None for any other."""
    if not address.startswith("unix:"):
        return None
    return address.removeprefix("unix:").removeprefix("//")


def split_address(address: str) -> tuple[str, int]:
    """Return the host, without brackets, and the port. Raises ValueError."""
    host, _, port = address.strip().rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 65536 and "/" not in host):
        raise ValueError(f"{address!r} is not an address; write HOST:PORT or unix:PATH")
    return host.strip("[]"), int(port)


def resolve(host: str) -> list[str]:
    """Return a host's IP addresses, IPv4 first. Raises ValueError."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise ValueError(f"the host name {host!r} does not resolve") from None
    return sorted({str(entry[4][0]) for entry in found}, key=lambda ip: (":" in ip, ip))
