"""The plain loops over kenlm that a user would otherwise write. Run it with a function's name."""

import csv
import json
import sys
from collections.abc import Callable

import kenlm


def nbest(model: str, given: str, output: str) -> None:
    score = kenlm.Model(model).score
    with open(given) as lines, open(output, "w") as file:
        for line in lines:
            number, text, features, rest = line.split("|||", 3)
            file.write(f"{number}|||{text}|||{features}LM1= {score(text):.6g} |||{rest}")


def mix(first: str, second: str, given: str) -> None:
    """Only get each word's probability twice, and fit nothing."""
    for model in map(kenlm.Model, (first, second)):
        with open(given) as lines:
            print(len([word[0] for line in lines for word in model.full_scores(line)]))


def softmax(words: str, hidden: str, vocabulary: str) -> None:
    """The least that a neural model does for an exact perplexity."""
    import numpy as np

    weights = np.full((int(hidden), int(vocabulary)), 1e-3, np.float32)
    for _ in range(0, int(words), 16):
        print(np.log(np.exp(np.ones((16, len(weights)), np.float32) @ weights).sum(axis=1)))


def _perplexity(model: str, pieces: str) -> Callable[[str], float]:
    import sentencepiece

    score, cut = kenlm.Model(model).score, sentencepiece.SentencePieceProcessor(pieces).encode

    def perplexity(text: str) -> float:
        total = count = 0
        for line in text.split("\n"):
            units = cut(line, out_type=str)
            total, count = total + score(" ".join(units)), count + len(units) + 1
        return 10 ** (-total / count)

    return perplexity


def filter_jsonl(model: str, pieces: str, given: str, output: str) -> None:
    perplexity = _perplexity(model, pieces)
    with open(given) as lines, open(output, "w") as file:
        for record in map(json.loads, lines):
            file.write(json.dumps(record | {"perplexity": perplexity(record["text"])}) + "\n")


def filter_csv(model: str, pieces: str, given: str, output: str) -> None:
    perplexity = _perplexity(model, pieces)
    with open(given, newline="") as lines, open(output, "w", newline="") as file:
        rows, writer = csv.reader(lines), csv.writer(file)
        writer.writerow([*next(rows), "perplexity"])
        writer.writerows([*row, perplexity(row[1])] for row in rows)


def filter_parquet(model: str, pieces: str, given: str, output: str) -> None:
    from pyarrow import parquet

    table = parquet.read_table(given)
    values = list(map(_perplexity(model, pieces), table["text"].to_pylist()))
    parquet.write_table(table.append_column("perplexity", [values]), output)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
