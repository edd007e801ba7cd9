"""Compiled code. Nothing here checks its input: callers do."""
