"""The gRPC service that scores with rbmlm models."""

from rbmlm_server.server import Server

__all__ = ["Server"]
