"""The Scorer and the Decoder over a model in this process."""
