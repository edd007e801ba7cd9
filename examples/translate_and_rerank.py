"""Translate English into German with T5, and choose better among its beams with rbmlm.

    pip install torch transformers
    rbmlm train train.de -o de.rbm --objective likelihood --tokenize --language de --lowercase
    python examples/translate_and_rerank.py de.rbm dev.en dev.de test.en test.de

The four files are raw text, a sentence on each line. The lists stay in FOLDER, for `rbmlm nbest`.
"""

import argparse
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import rbmlm
from rbmlm_rerank import Judge, NBestList, References, rerank, tune, with_features

TRANSLATOR = "google-t5/t5-small"
PROMPT = "translate English to German: "
BEAMS = 8
BATCH = 8


def beams(sources: list[str]) -> Iterator[dict[str, list[str] | list[float]]]:
    """Yield each sentence's hypotheses and their scores, the best first."""
    tokenizer = AutoTokenizer.from_pretrained(TRANSLATOR)
    model = AutoModelForSeq2SeqLM.from_pretrained(TRANSLATOR)
    for start in range(0, len(sources), BATCH):
        prompts = [PROMPT + source for source in sources[start : start + BATCH]]
        given = tokenizer(prompts, return_tensors="pt", padding=True)
        found = model.generate(
            **given,
            num_beams=BEAMS,
            num_return_sequences=BEAMS,
            max_new_tokens=2 * given.input_ids.shape[1],
            output_scores=True,
            return_dict_in_generate=True,
        )
        texts = tokenizer.batch_decode(found.sequences, skip_special_tokens=True)
        scores = found.sequences_scores.tolist()
        for at in range(0, len(texts), BEAMS):
            yield {"hypotheses": texts[at : at + BEAMS], "scores": scores[at : at + BEAMS]}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("model", "dev_source", "dev_reference", "test_source", "test_reference"):
        parser.add_argument(name)
    parser.add_argument("--lines", type=int, default=200, help="of each set (default: 200)")
    parser.add_argument("--folder", type=Path, default=Path("t5-lists"))
    arguments = parser.parse_args()
    scorer = rbmlm.load(arguments.model)
    arguments.folder.mkdir(exist_ok=True)

    def judged(part: str) -> tuple[NBestList, Judge]:
        """Translate the dev or the test set, and add the model's scores to its list."""
        paths = (vars(arguments)[f"{part}_{side}"] for side in ("source", "reference"))
        sources, references = (
            list(itertools.islice(rbmlm.read_lines(path), arguments.lines)) for path in paths
        )
        path = arguments.folder / f"{part}.jsonl"
        path.write_text("".join(f"{json.dumps(each)}\n" for each in beams(sources)))
        nbest = with_features(NBestList.read(path), {"RBMLM0": scorer})
        return nbest, Judge(nbest, References(references), tokenize="13a", lowercase=True)

    tuning = tune(judged("dev")[1])
    print(f"Cross-validated gain on dev: {tuning.gain:.2f}")
    test, judge = judged("test")
    print(rerank(test, tuning.weights).compare(judge))


if __name__ == "__main__":
    main()
