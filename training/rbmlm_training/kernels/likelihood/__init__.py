"""The likelihood objective's kernel. `contrast.run_text` is its entry."""
