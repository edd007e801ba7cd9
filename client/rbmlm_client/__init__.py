"""The Python client of an rbmlm server. It does not load numba."""

from rbmlm_client.client import Client
from rbmlm_client.failures import ServerError

__all__ = ["Client", "ServerError"]
