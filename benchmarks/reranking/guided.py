"""T5-small's translations of Multi30K into German, with and without the logits processor."""

from pathlib import Path

import sacrebleu
import torch
from sacremoses import MosesDetokenizer
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import rbmlm
from benchmarks.common.harness import parser_with_data, print_table
from examples.translate_and_rerank import PROMPT, TRANSLATOR
from rbmlm_adapters.transformers import LogitsProcessor
from rbmlm_training import train

LINES, BATCH, BEAMS = 600, 20, 4


def raw_lines(path: Path) -> list[str]:
    """Return the first lines of a tokenised, lower-cased file, as nearly raw text."""
    join = MosesDetokenizer(path.suffix[1:]).detokenize
    return [join(line.split()).capitalize() for line in list(rbmlm.read_lines(path))[:LINES]]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    folder, path = arguments.data / "multi30k", arguments.work / "captions.de.rbm"
    if not path.exists():
        train(folder / "train.de", path, objective="likelihood")
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(TRANSLATOR)
    network = AutoModelForSeq2SeqLM.from_pretrained(TRANSLATOR)
    pairs = zip(raw_lines(folder / "test.en"), raw_lines(folder / "test.de"), strict=True)
    sources, references = zip(*sorted(pairs, key=lambda pair: len(pair[0])), strict=True)

    def bleu(beams: int, processors: list[LogitsProcessor]) -> str:
        texts = []
        for at in range(0, len(sources), BATCH):
            prompts = [PROMPT + source for source in sources[at : at + BATCH]]
            given = tokenizer(prompts, return_tensors="pt", padding=True)
            limit = 2 * given.input_ids.shape[1]
            tokens = network.generate(
                **given, num_beams=beams, max_new_tokens=limit, logits_processor=processors
            )
            texts += tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return f"{sacrebleu.corpus_bleu(texts, [references], lowercase=True).score:.2f}"

    guide = LogitsProcessor(path, tokenizer)
    rows = ([beams, bleu(beams, []), bleu(beams, [guide])] for beams in (1, BEAMS))
    print_table(["beams", "BLEU with no model", "BLEU with the processor"], rows)


if __name__ == "__main__":
    main()
