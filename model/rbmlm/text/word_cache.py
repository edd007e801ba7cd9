"""Remember what a slow function makes of each word."""

from collections.abc import Callable

MAX_WORDS = 1 << 17  # about 25 MB
_MAX_LENGTH = 40  # longer texts seldom come again


class WordCache(dict[str, str]):
    """`cache[word]` is `convert(word)`. When it is full, it starts again. Threads may share it."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, word: str) -> str:
        result = self._convert(word)
        if len(self) >= MAX_WORDS:
            self.clear()
        if len(word) <= _MAX_LENGTH:
            self[word] = result
        return result
