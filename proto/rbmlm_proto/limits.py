"""The defaults and limits that scoring.proto states."""

SERVICE_NAME = "rbmlm.v1.ScoringService"
DEFAULT_PORT = 50051
DEFAULT_ADDRESS = f"127.0.0.1:{DEFAULT_PORT}"
MAX_MESSAGE_BYTES = 64 << 20
MAX_BATCH_ITEMS = 1_000_000
