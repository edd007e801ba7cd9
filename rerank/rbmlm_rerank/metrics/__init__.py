"""Compare a list's hypotheses with references, under BLEU, chrF, WER or CER."""
