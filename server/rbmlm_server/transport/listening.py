"""Reserve an address, and refuse one that another server holds."""

import contextlib
import errno
import fcntl
import ipaddress
import os
import socket
import stat

from rbmlm.errors import InputError, RbmlmError
from rbmlm_proto.addresses import resolve, split_address, unix_path


def reserve(address: str, held: contextlib.ExitStack) -> None:
    """Check that `address` is free. A Unix socket stays locked until `held` closes."""
    try:
        if (path := unix_path(address)) is not None:
            _lock_path(path, held)
        else:
            _check_port(*split_address(address))
    except ValueError as error:
        raise InputError(f"cannot listen: {error}") from None
    except OSError as error:
        taken = error.errno in (errno.EADDRINUSE, errno.EWOULDBLOCK)
        cause = "another server holds it" if taken else error.strerror or error
        raise RbmlmError(f"cannot listen on {address}: {cause}") from None


def _check_port(host: str, port: int) -> None:
    """gRPC is content with any one of a name's addresses, which would split a port in two."""
    for number, ip in enumerate(resolve(host)):
        try:
            with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((ip, port))
        except OSError as error:
            if number == 0 or error.errno == errno.EADDRINUSE:
                raise


def _lock_path(path: str, held: contextlib.ExitStack) -> None:
    """gRPC deletes whatever socket it finds at the path."""
    lock = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o666)
    held.callback(os.close, lock)
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if not os.path.exists(path):
        return
    if not stat.S_ISSOCK(os.stat(path).st_mode):
        raise OSError(errno.EEXIST, "a file that is not a socket is there")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(path) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, "in use")


def is_local(address: str) -> bool:
    """Say whether only this machine can reach an address."""
    if unix_path(address) is not None:
        return True
    return all(ipaddress.ip_address(ip).is_loopback for ip in resolve(split_address(address)[0]))


def with_port(address: str, port: int) -> str:
    """Return the address with the port that was really taken."""
    return address if unix_path(address) else f"{address.rpartition(':')[0]}:{port}"
