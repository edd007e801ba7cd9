"""The gRPC contract, and what both ends of it share."""
