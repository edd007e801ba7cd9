"""The texts and models that the jobs share. Models are kept in the work folder."""

import base64
import functools
import itertools
import json
from pathlib import Path
from typing import NamedTuple

import sentencepiece

import rbmlm
from benchmarks.common.harness import RBMLM, kenlm_model, run
from benchmarks.reranking.tasks import NineTenths
from rbmlm.text.lines import join_lines

SMALL_LINES = 100
SCRIPTS = {
    "English": "en",
    "Russian": "ru",
    "Persian": "fa",
    "Hindi": "hin",
    "Thai": "tha",
    "Chinese": "zh",
    "Japanese": "ja",
}


class Pieces(NamedTuple):
    """An 8-bit likelihood model, and a KenLM 5-gram of the same pieces."""

    ours: Path
    theirs: Path
    cutter: Path  # SentencePiece's model


def afresh(lines: list[str]) -> list[str]:
    """Return new strings that lie in memory in their order, as if just read from a file."""
    return "\n".join(lines).split("\n")


class Inputs:
    def __init__(self, data: Path, work: Path, ntrex: Path, scratch: Path) -> None:
        self.data, self.work, self.ntrex, self.scratch = data, work, ntrex, scratch
        work.mkdir(exist_ok=True)

    @functools.cached_property
    def kyoto(self) -> NineTenths:
        return NineTenths("kyoto", self.data, self.work)

    def models(self) -> tuple[Path, Path]:
        """Return the 8-bit likelihood model of Kyoto, and KenLM's."""
        return self.kyoto.model("likelihood.8"), self.kyoto.model("KenLM")

    def lines(self, is_large: bool) -> list[str]:
        """Return text of Kyoto that the models have not seen."""
        return afresh(self.kyoto.held_out[: None if is_large else SMALL_LINES])

    def file(self, name: str, lines: list[str]) -> Path:
        (path := self.scratch / name).write_bytes(join_lines(lines))
        return path

    def raw_texts(self, code: str) -> tuple[list[str], list[str]]:
        """Return a language's raw lines to train on, and others to score."""
        if code == "ja":
            lines = itertools.islice(rbmlm.read_lines(self.data / "kyoto/train.ja.xz"), 40_000)
            joined = [line.replace(" ", "") for line in lines]
            return joined[:20_000], joined[20_000:]
        if code in ("hin", "tha"):
            news = list(rbmlm.read_lines(self.ntrex / f"newstest2019-ref.{code}.txt"))
            return news[:1000], news[1000:]
        return self._web(f"{code}.reference"), self._web(f"{code}.labelled")

    def _web(self, name: str) -> list[str]:
        pages = map(json.loads, rbmlm.read_lines(self.data / f"web/{name}.jsonl.xz"))
        return [line for page in pages for line in page["text"].split("\n") if line.strip()]

    def pieces(self, code: str) -> Pieces:
        paths = Pieces(*(self.work / f"pieces.{code}.{name}" for name in Pieces._fields))
        if not paths.theirs.exists():
            lines, model = self.raw_texts(code)[0], self.scratch / "pieces.rbm"
            flags = "--objective", "likelihood", "--units", "sentencepiece"
            run(*RBMLM, "train", self.file("raw", lines), "-o", model, *flags)
            run(*RBMLM, "quantize", model, "-o", paths.ours)
            paths.cutter.write_bytes(base64.b64decode(rbmlm.read_model(model).text.pieces))
            cut = sentencepiece.SentencePieceProcessor(str(paths.cutter)).encode(
                lines, out_type=str
            )
            kenlm_model(join_lines(list(map(" ".join, cut))), paths.theirs, 5)
        return paths
