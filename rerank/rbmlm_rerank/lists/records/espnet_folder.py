"""ESPnet 2's results: `1best_recog/text`, `1best_recog/score`, `2best_recog/text` and so on."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.reader import read_lines
from rbmlm_rerank.features import is_finite

_RANK = re.compile(r"(\d+)best_recog")
_SCORE = re.compile(
    r"(?:tensor\(\[?)?([^\s,)\]]*)(?:[,)\]].*)?"
)  # as in `tensor(-1.5, device=...)`


def result_files(folder: PathLike) -> list[Path]:
    """Return the files of texts and of scores at any depth, as each job has its own, by rank."""
    found = [path for path in Path(folder).rglob("*best_recog") if _RANK.fullmatch(path.name)]
    found.sort(key=lambda path: (int(path.name.removesuffix("best_recog")), path))
    return [path / name for path in found for name in ("text", "score")]


def records_under(folder: PathLike, encoding: str) -> Iterator[tuple[int, Any]]:
    """Yield each utterance's record, with the line of its first hypothesis in its file."""
    if not (files := result_files(folder)):
        raise InputError(f"{folder}: is a folder, but has no 1best_recog of ESPnet's at any depth")
    records: dict[str, tuple[int, dict[str, Any]]] = {}
    seen: dict[tuple[str, str], Path] = {}
    for texts, scores in zip(files[::2], files[1::2], strict=True):
        values = {key: _score(text, scores, line) for line, key, text in _rows(scores, encoding)}
        for line, key, text in _rows(texts, encoding):
            where = f"{texts}, line {line}"
            if key not in values:
                raise InputError(f"{where}: {scores} has no score for {key[:80]}")
            if other := seen.get((key, texts.parent.name)):
                raise InputError(
                    f"{where}: {key[:80]} is in {other} too; name the folder of one decoding run"
                )
            seen[key, texts.parent.name] = texts
            record = records.setdefault(key, (line, {"id": key, "hypotheses": [], "scores": []}))[1]
            record["hypotheses"].append(text)
            record["scores"].append(values[key])
    yield from records.values()


def _rows(path: Path, encoding: str) -> Iterator[tuple[int, str, str]]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if fields := line.split(None, 1):
            yield number, fields[0], "".join(fields[1:]).strip()


def _score(text: str, path: Path, line: int) -> float:
    if not (match := _SCORE.fullmatch(text)) or not is_finite(match[1].encode()):
        raise InputError(f"{path}, line {line}: expected an id and a score")
    return float(match[1])
