"""Join a Ray cluster, or start one on this machine."""

import contextlib
import importlib.util
import ipaddress
import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rbmlm.cores import usable_cores
from rbmlm.errors import InputError, RbmlmError
from rbmlm.files import default_cache_dir

_CONNECT_SECONDS = 10
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, on Linux too


@contextlib.contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected. A connection that the caller has made is left alone."""
    if not importlib.util.find_spec("ray"):
        raise InputError('--ray needs an extra: run pip install ".[ray]" in the rbmlm checkout')
    with contextlib.ExitStack() as held:
        if address == "local":
            home = held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            variables = private_environment(Path(home)) | _LOOPBACK_ONLY
            options = {"num_cpus": usable_cores(), "include_dashboard": False}
        else:
            _check_listening(address)
            variables, options = {}, {}
        with _environment(variables):
            import ray

            if not ray.is_initialized():
                if address == "local":
                    _check_loopback(ray.util.get_node_ip_address())
                try:
                    ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
                except (ConnectionError, RuntimeError, ValueError) as error:
                    raise RbmlmError(f"cannot use Ray at {address}: {error}") from None
                held.callback(ray.shutdown)
        yield ray


def private_environment(home: Path) -> dict[str, str]:
    """Return the environment for a new Ray cluster that needs a token and sends nothing out.

    Even with usage reports off, Ray's head asks the cloud providers' metadata services where it
    runs, unless its home folder has a cluster configuration file. So it gets a home folder of its
    own, with an empty such file.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _token(),
        "RBMLM_CACHE_DIR": str(default_cache_dir()),
        "PYTHONUSERBASE": site.getuserbase(),
        "HOME": str(home),
    }


def _token() -> str:
    """Return the user's token, or a new one. Ray reads it only once in a process."""
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return token
    path = os.environ.get("RAY_AUTH_TOKEN_PATH") or os.path.expanduser("~/.ray/auth_token")
    with contextlib.suppress(OSError):
        token = Path(path).read_text().strip()
    if not token:
        token = os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
    return token


def _check_loopback(host: str) -> None:
    """Refuse a local cluster that would listen on the network.

    Ray reads `_LOOPBACK_ONLY` on import, and has no public way to choose loopback later.
    """
    if not ipaddress.ip_address(host).is_loopback:
        raise RbmlmError(
            f"Ray was imported earlier, so a local cluster would listen on the network at {host}; "
            "set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before `import ray`, or call ray.init() first"
        )


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables for a block. `ray.init` has no arguments for them, and its children inherit
    the environment of this process."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def _check_listening(address: str) -> None:
    """Fail at once if nothing listens at an address. Ray itself would retry for many minutes."""
    if address == "auto":
        return
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise InputError(f"--ray {address}: write the head's HOST:PORT, or local, or auto")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise RbmlmError(
            f"no Ray cluster answers at {address} ({error.strerror or error}); "
            "start one with `ray start --head`, or use --ray local"
        ) from None
