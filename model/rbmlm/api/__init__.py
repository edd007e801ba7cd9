"""What users call: the Scorer and Decoder interfaces and their values, local or served."""
