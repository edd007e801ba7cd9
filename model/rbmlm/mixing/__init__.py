"""KenLM's files as models, and mixtures of them with likelihood models, word by word."""
