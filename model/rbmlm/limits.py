"""Stated limits, and the ids that every vocabulary reserves."""

MIN_ORDER = 2
MAX_ORDER = 16
MAX_HIDDEN = 1024
MAX_FACTORS = 8
MAX_LINE_BYTES = 16 << 20
MAX_SKIPPED_BYTES = 256 << 20  # of a record that --skip-bad-lines gets past, which is read whole
MAX_SOURCE_WORDS = 10_000  # in one sentence that is scored against

SOURCE_WINDOW = 5  # the source words that a model sees for each word

UNK, BOS, EOS = 0, 1, 2
# No real history holds `</s>`, so a likelihood model learns it as "the words before are not known".
NO_HISTORY = EOS
RESERVED_WORDS = ("<unk>", "<s>", "</s>")
# How other tools write the unknown word. Training keeps them out of a vocabulary.
UNKNOWN_SPELLINGS = tuple(
    left + word + right
    for left, right in ("<>", "[]")
    for word in ("unk", "UNK", "Unk", "oov", "OOV")
)
NOT_WORDS = frozenset(RESERVED_WORDS + UNKNOWN_SPELLINGS)
