"""Find out on your own recordings whether a model helps Whisper, and at which weight.

    pip install ".[transformers,speech]" soundfile
    python examples/choose_weight.py lm.rbm references.tsv recordings/*.wav --language en

Each line of the references has a file's name, a tab and what was said. The name may lack its folder
and its suffix. So you can correct the output of transcribe.py, and use that. Fifty clips are enough
to show only a large gain. Case and punctuation are not counted as errors.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from tqdm import tqdm
from transcribe import new_parser, run, samples_of, terms_in, transcript
from transformers import AutoProcessor, WhisperForConditionalGeneration

import rbmlm
from rbmlm_adapters.transformers import LogitsProcessor
from rbmlm_rerank import Judge, ListFormat, NBestList, Ranking, References

WEIGHTS = 0.1, 0.2, 0.4, 0.6
SIGNIFICANCE = 0.05  # the share of bootstrap samples in which a chosen weight may fail to help


def references_of(audio: list[str], path: str) -> list[str]:
    """Return what was said in each audio file."""
    said: dict[str, str] = {}
    for number, line in enumerate(rbmlm.read_lines(path), 1):
        name, tab, text = line.partition("\t")
        if not line.strip():
            continue
        if not tab or "\t" in text.strip():
            sys.exit(f"{path}, line {number}: needs two columns, with a tab between them")
        if said.setdefault(name, text) != text:
            sys.exit(f"{path}, line {number}: {name} already has another text")
    found: dict[str, str] = {}
    for file in audio:
        name = next((x for x in (file, Path(file).name, Path(file).stem) if x in said), None)
        if name is None or name in found:
            sys.exit(f"{path}: has no line of its own for {file}")
        found[name] = said[name]
    return list(found.values())


def report(judge: Judge) -> float | None:
    """Print each weight's result, and return the best weight if it is clearly better than none.

    Each clip's hypotheses are its transcripts with no model, and then with each of the weights.
    """
    nbest, results = judge.nbest, {}
    firsts, scores = np.arange(0, len(nbest.texts), 1 + len(WEIGHTS)), np.zeros(len(nbest.texts))
    for number, weight in enumerate(WEIGHTS, 1):
        results[weight] = Ranking(nbest, scores, firsts + number).compare(judge)
    print(f"no model    {judge.metric.upper()} {results[WEIGHTS[0]].before:5.2f}")
    for weight, each in results.items():
        change = "{:+.2f} (95% interval {:+.2f} to {:+.2f})"
        change = change.format(each.after - each.before, *each.interval)
        print(f"weight {weight:<4} {judge.metric.upper()} {each.after:5.2f}, a change of {change}")
    clear = [weight for weight, each in results.items() if each.p_value <= SIGNIFICANCE]
    return min(clear, key=lambda weight: results[weight].after, default=None)


def choose(arguments: argparse.Namespace) -> None:
    """Transcribe each file with no model and at every weight, and print the verdict."""
    references = References(references_of(arguments.audio, arguments.references))
    form = ListFormat(normalize="speech" if arguments.language == "en" else "basic")

    def judge_of(hypotheses: list[list[str]]) -> Judge:
        nbest = NBestList.from_hypotheses(hypotheses, form=form)
        return Judge(nbest, references, arguments.metric, trust_references=True)

    judge_of(references.texts)  # refuse unusable references before the work
    terms, processor = terms_in(arguments.terms), AutoProcessor.from_pretrained(arguments.whisper)
    guides = [LogitsProcessor(None, processor, terms=terms)]
    guides += (LogitsProcessor(arguments.model, processor, terms=terms, weight=x) for x in WEIGHTS)
    whisper = WhisperForConditionalGeneration.from_pretrained(arguments.whisper)
    search = arguments.beams, arguments.language
    hypotheses = [
        [transcript(whisper, processor, samples, guide, *search) for guide in guides]
        for samples in map(samples_of, tqdm(arguments.audio, unit=" files", disable=None))
    ]
    if weight := report(judge_of(hypotheses)):
        print(f"Use --weight {weight}.")
    else:
        print("Use no model: no weight is clearly better on these recordings.")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("model")
    parser.add_argument("references")
    parser.add_argument("audio", nargs="+")
    parser.add_argument(
        "--metric", choices=["wer", "cer"], default="wer", help="cer suits scripts with no spaces"
    )
    run(choose, parser)


if __name__ == "__main__":
    main()
