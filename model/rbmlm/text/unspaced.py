"""Scripts that put no spaces between words."""

import re

# Each script's characters, and a mean run length above which its text cannot be in words.
_SCRIPTS = {
    r"\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff": 3.5,  # Chinese, Japanese
    r"\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff": 9.0,  # Thai, Lao, Tibetan, Burmese, Khmer
}
UNSPACED = "".join(_SCRIPTS)  # for a character class
_ANY = f"[{UNSPACED}]"
_NEEDLESS_SPACE = re.compile(rf"(?<={_ANY}) | (?={_ANY})")


def is_mostly_unspaced(text: str) -> bool:
    """Say whether such scripts make up most of a text, whether or not it was cut into words."""
    return 2 * len(re.findall(_ANY, text)) > len("".join(text.split()))


def lacks_word_breaks(text: str) -> bool:
    """Say whether a text is in such a script, and was not cut into words."""
    return is_mostly_unspaced(text) and any(
        sum(map(len, runs)) > longest * len(runs)
        for script, longest in _SCRIPTS.items()
        for runs in [re.findall(f"[{script}]+", text)]
    )


def words_of(text: str) -> list[str]:
    """Return a text's words without punctuation; in such scripts, each character is one."""
    return re.findall(r"\w(?:\S*\w)?", re.sub(_ANY, r" \g<0> ", text))


def characters_of(text: str) -> str:
    """Return a text with one space between words, and none where its script has none."""
    return _NEEDLESS_SPACE.sub("", " ".join(text.split()))
