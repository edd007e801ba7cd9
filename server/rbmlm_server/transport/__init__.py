"""How requests arrive and replies leave: gRPC, HTTP, sockets, TLS and tokens."""
