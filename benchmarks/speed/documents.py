"""From compressed JSON lines to the same with a perplexity, beside a loop over KenLM."""

import argparse
import functools
import gzip
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common.general_text import raw_speeches
from benchmarks.common.harness import (
    RBMLM,
    have,
    one_core,
    peak_megabytes,
    print_table,
    run,
    scratch,
    side_by_side,
)
from benchmarks.speed.raw_text import trained_on_speeches

SHAPES = {"one sentence": 1, "600 sentences, 100 kB": 600}
SHARDS = 10
# It compresses at the level that rbmlm does, and not at gzip's slow default.
PLAIN_LOOP = """
import gzip, json, sys, kenlm, sentencepiece
model, pieces = kenlm.Model(sys.argv[1]), sentencepiece.SentencePieceProcessor(sys.argv[2])
with gzip.open(sys.argv[3], "rt") as lines, gzip.open(sys.argv[4], "wt", 1) as output:
    for record in map(json.loads, lines):
        total = count = 0
        for line in record["text"].split("\\n"):
            units = pieces.encode(line, out_type=str)
            total, count = total + model.score(" ".join(units)), count + len(units) + 1
        output.write(json.dumps(record | {"perplexity": 10 ** (-total / count)}) + "\\n")
"""


def write_shards(folder: Path, sentences: int) -> tuple[list[Path], Path]:
    """Write shards that each hold the speeches five times, and one file with all the shards."""
    lines, shards = raw_speeches(), [folder / f"{n}.jsonl.gz" for n in range(SHARDS)]
    texts = ["\n".join(lines[at : at + sentences]) for at in range(0, len(lines), sentences)]
    records = "".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts))
    content = gzip.compress(records.encode(), 1) * 5
    for path in shards:
        path.write_bytes(content)
    (whole := folder / "all.jsonl.gz").write_bytes(content * SHARDS)
    return shards, whole


def rows(work: Path, folder: Path, rounds: int) -> Iterator[list[str]]:
    """Time whole commands, starting included."""
    ours, theirs, pieces = trained_on_speeches(work)
    (folder / "pieces").write_bytes(pieces.serialized_model_proto())
    command = [*RBMLM, "filter", ours, "--field", "text", "--add-field", "perplexity", "--quiet"]
    to_file, peaks = [*command, "-o", folder / "out.jsonl.gz"], {}

    def on_one_core(job: str, *words: object) -> None:
        with one_core():
            peaks[job] = peak_megabytes(*words)

    for name, sentences in SHAPES.items():
        shards, whole = write_shards(folder, sentences)
        run(*to_file, shards[0])  # builds the cache
        loop = sys.executable, "-c", PLAIN_LOOP, theirs, folder / "pieces", shards[0], to_file[-1]
        calls = {
            "loop": functools.partial(on_one_core, "loop", *loop),
            "shard": functools.partial(on_one_core, "shard", *to_file, shards[0]),
            "all": functools.partial(on_one_core, "all", *to_file, whole),
            "shards": functools.partial(run, *command, *shards, "-o", f"{folder}/kept/"),
            "file": functools.partial(run, *to_file, whole),
        }
        times = side_by_side(calls, rounds, warm_up=False)
        speed = times["loop"] / times["shard"]
        yield [
            *(name, f"{times['loop']:.1f}"),
            f"{times['shard']:.1f}, **{speed:.1f}×**; {peaks['shard']:.0f} MB",
            f"{times['all']:.1f}; {peaks['all']:.0f} MB",
            *(f"{times[x]:.1f}, **{times['all'] / times[x]:.2f}×**" for x in ("shards", "file")),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder that keeps the models")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not have("lmplz", "build_binary"):
        sys.exit(1)
    header = ["a document", "a shard: plain loop", "rbmlm", "ten: one core", "all cores"]
    with scratch() as folder:
        table = rows(arguments.work, folder, arguments.rounds)
        print_table([*header, "the same in one file"], table)


if __name__ == "__main__":
    main()
