"""Scoring raw text in SentencePiece's units, beside the sentencepiece module with KenLM."""

import argparse
import base64
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import kenlm
import sentencepiece

import rbmlm
from benchmarks.common.general_text import raw_speeches
from benchmarks.common.harness import (
    RBMLM,
    have,
    kenlm_model,
    one_core,
    print_table,
    run,
    scratch,
    seconds,
)
from rbmlm.text import units
from rbmlm.text.lines import join_lines

ROUNDS = 5


def trained_on_speeches(work: Path) -> tuple[Path, Path, sentencepiece.SentencePieceProcessor]:
    """Return an 8-bit likelihood model and a 5-gram of nine tenths of them, and the units."""
    text, ours, theirs = (work / f"sotu.{name}" for name in ("txt", "likelihood", "KenLM"))
    small, lines = work / "sotu.likelihood.8", raw_speeches()
    lines = lines[: len(lines) * 9 // 10]
    text.write_bytes(join_lines(lines))
    if not ours.exists():
        flags = "--objective", "likelihood", "--units", "sentencepiece"
        run(*RBMLM, "train", text, "-o", ours, *flags)
    if not small.exists():
        run(*RBMLM, "quantize", ours, "-o", small)
    proto = base64.b64decode(rbmlm.load(small).info.text.pieces)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=proto, num_threads=1)
    if not theirs.exists():
        kenlm_model(join_lines(list(map(" ".join, pieces.encode(lines, out_type=str)))), theirs, 5)
    return small, theirs, pieces


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder that keeps the models")
    work = parser.parse_args().work
    if not have("lmplz", "build_binary"):
        sys.exit(1)
    work.mkdir(exist_ok=True)
    with scratch():
        small, theirs, pieces = trained_on_speeches(work)
        peer, speeches, rows = kenlm.Model(str(theirs)), raw_speeches(), []

        def with_kenlm(lines: list[str]) -> Callable[[], object]:
            return lambda: [
                peer.score(" ".join(pieces.encode(line, out_type=str))) for line in lines
            ]

        def with_empty_caches(lines: list[str]) -> Callable[[], object]:
            units._word_cache.cache_clear()
            scorer = rbmlm.load(small)
            return lambda: scorer.score_batch(lines)

        texts = {"all": speeches, "the last tenth": speeches[len(speeches) * 9 // 10 :]}
        for name, lines in texts.items():
            with one_core():
                jobs = [with_kenlm, with_empty_caches]
                rounds = [[seconds(job(lines)) for job in jobs] for _ in range(1 + ROUNDS)][1:]
            words = sum(len(line.split()) for line in lines)
            peers, ours = (
                statistics.median(each) / words * 1e9 for each in zip(*rounds, strict=True)
            )
            rows.append(
                [name, f"{words:,}", f"{peers:.0f}", f"{ours:.0f}, **{peers / ours:.1f}×**"]
            )
    print_table(["text", "words", "sentencepiece with KenLM", "likelihood, 8 bits"], rows)


if __name__ == "__main__":
    main()
