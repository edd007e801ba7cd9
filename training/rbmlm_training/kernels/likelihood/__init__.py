"""The likelihood objective's kernel. Its entry point is `nce.run_text`."""
