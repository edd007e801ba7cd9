"""Package `rbmlm.v1`. Everything here but scoring.proto is generated."""
