"""The Python clients of an rbmlm server. They do not load numba."""

from rbmlm_client.aio import AsyncClient
from rbmlm_client.client import Client
from rbmlm_client.connection import Connection
from rbmlm_client.failures import ServerError

__all__ = ["AsyncClient", "Client", "Connection", "ServerError"]
