"""Open one model that can be a mixture's member, and check that members fit together."""

from collections.abc import Sequence
from typing import TypeAlias

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.formulas import FORWARD
from rbmlm.mixing.kenlm_files import is_kenlm
from rbmlm.mixing.kenlm_scorer import KenlmMember, KenlmScorer
from rbmlm.scoring.local_scorer import LocalScorer
from rbmlm.text.settings import TextSettings

Member: TypeAlias = LocalScorer | KenlmScorer


def load_member(path: PathLike, cache_dir: PathLike | None = None, may_map: bool = True) -> Member:
    """Open an rbmlm model or a KenLM one."""
    return KenlmMember(path, may_map) if is_kenlm(path) else LocalScorer(path, cache_dir)


def shared_text(members: Sequence[Member], names: Sequence[str]) -> TextSettings:
    """Return the text settings of a mixture. Raise InputError if the members cannot be mixed."""
    for member, name in zip(members, names, strict=True):
        info = member.info
        if info.formula != FORWARD.name or info.source or info.text.factors:
            raise InputError(
                f"{name}: cannot be mixed, since it gives no probability of the next word from "
                "the words before it; train with --objective likelihood, and without --backward, "
                "--source or --factors"
            )
        if _cutting(info.text) != _cutting(members[0].info.text):
            raise InputError(
                f"{name}: cuts text differently from {names[0]}, so they cannot be mixed word by "
                "word. Members need the same --tokenize and --unicode-form, and with --units all "
                "the same text settings and pieces; KenLM takes the words between spaces"
            )
    first = members[0].info.text
    return first if all(each.info.text == first for each in members) else _cutting(first)


def _cutting(text: TextSettings) -> TextSettings:
    """Return the settings without those that leave each word one word."""
    if not text.has_whole_words:
        return text
    # NFC changes no cut between spaces, so it is left to each member, as KenLM's may not want it.
    form = "NFKC" if text.unicode_form == "NFKC" else "NFC" if text.tokenize else "none"
    kept = {"tokenize": text.tokenize, "keep_tokens": text.keep_tokens, "unicode_form": form}
    return TextSettings.among(kept)
