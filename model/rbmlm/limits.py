"""Stated limits, and the ids that every vocabulary reserves."""

MIN_ORDER = 2
MAX_ORDER = 8
MAX_HIDDEN = 1024
MAX_FACTORS = 8
MAX_LINE_BYTES = 16 << 20

UNK, BOS, EOS = 0, 1, 2
RESERVED_WORDS = ("<unk>", "<s>", "</s>")
