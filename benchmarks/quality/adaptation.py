"""What `--init` gains on new text with no other flag, and what it costs on the old domain."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import rbmlm
from benchmarks.common.harness import parser_with_data, print_table, scratch
from rbmlm.text.reader import read_blocks
from rbmlm_training import evaluate, train

# Each domain's training text, validation text and test text.
DOMAINS = {
    "Multi30K": ("multi30k/train.en", "multi30k/dev.en", "multi30k/test.en"),
    "Kyoto": ("kyoto/train.en.xz", "kyoto/dev.en", "kyoto/test.en"),
    "ptb": ("ptb/train.txt.gz", "ptb/valid.txt.gz", "ptb/test.txt.gz"),
}
# The base's domain, the new one, and the words of new text.
RUNS = [
    ("Multi30K", "Multi30K", 1000),
    ("Multi30K", "Multi30K", 13_000),
    ("Multi30K", "Kyoto", 2000),
    ("Multi30K", "Kyoto", 20_000),
    ("Multi30K", "Kyoto", 200_000),
    ("ptb", "Multi30K", 20_000),
]
TEST_LINES = 1000


def lines_of(path: Path) -> Iterator[str]:
    """Yield a file's lines."""
    return (line for block in read_blocks(path) for line in block.decode().splitlines())


def new_text(path: Path, words: int) -> list[str]:
    """Return evenly spaced lines of a file, with about `words` words in all."""
    lines = list(lines_of(path))
    return lines[:: max(1, round(sum(len(line.split()) for line in lines) / words))]


def perplexities(models: list[rbmlm.Model], path: Path, folder: Path) -> str:
    """Return each model's exact perplexity, over the words that the first one knows."""
    known, text = set(models[0].vocabularies[0]), folder / "text"
    with open(text, "w") as file:
        for line in itertools.islice(lines_of(path), TEST_LINES):
            print(*(word if word in known else "<skipped>" for word in line.split()), file=file)
    return "; ".join(f"{evaluate(each, text, cloze_words=1).perplexity:.1f}" for each in models)


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    data = arguments.data

    def row(old: str, new: str, words: int, folder: Path) -> list[object]:
        if not (base := arguments.work / f"adaptation.{old}").exists():
            train(data / DOMAINS[old][0], base, objective="likelihood", threads=1)
        # More text of the base's own domain must be text that it has not seen.
        sentences = new_text(data / DOMAINS[new][1 if new == old else 0], words)
        adapted = train(sentences=sentences, init=base, threads=1)
        models = [rbmlm.read_model(base), adapted]
        results = {
            name: perplexities(models, data / DOMAINS[name][2], folder) for name in {new, old}
        }
        kept = f"{adapted.training['kept_share']:.0%}"
        return [old, f"{words:,} of {new}", kept, results[new], results[old]]

    with scratch() as folder:
        header = ["base", "new words", "change kept", "new domain", "old domain"]
        print_table(header, (row(*each, folder) for each in RUNS))


if __name__ == "__main__":
    main()
