"""The flags that say how to read an n-best list and how to judge it."""

import argparse
import logging
import os
import re

import rbmlm_rerank
from rbmlm_cli.arguments import Arguments, Parser, add_encoding, whole_number
from rbmlm_rerank.lists.formats import IDS, NORMALIZERS, SUBWORDS, ListFormat
from rbmlm_rerank.lists.reading import DIALECTS
from rbmlm_rerank.metrics.counting import METRICS

_logger = logging.getLogger("rbmlm")


def add_list(parser: Parser) -> None:
    """Add NBEST, and the flags of `ListFormat`."""
    add = parser.add_argument
    add("nbest", nargs="?", default="-", metavar="NBEST", help="default: standard input")
    add("--format", choices=DIALECTS, default="auto", help="`moses` covers Joshua, cdec and Marian")
    add("--undo", choices=SUBWORDS, help="join subwords into words")
    add(
        "--normalize",
        choices=[*NORMALIZERS, "none"],
        help="score plain words, and judge after Whisper's normaliser: `speech` for English, "
        "`basic` for other languages",
    )
    add(
        "--factor",
        type=whole_number(-1, 999),
        metavar="N",
        help="the field of house|NN that is the word; -1 keeps tokens whole",
    )
    add("--ids", choices=IDS, help="whether ids of digits are line numbers from 0, or names")
    add(
        "--per-sentence",
        type=whole_number(1),
        metavar="N",
        help="how many hypotheses each sentence has, in a list with no ids",
    )
    add(
        "--sentences",
        type=whole_number(1),
        metavar="N",
        help="how many sentences there are, if the last ids may be missing",
    )
    add(
        "--merge",
        action="store_true",
        help="accept an id that comes back after others, as more hypotheses for its sentence",
    )
    add(
        "--kaldi-cost",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="`utt-rank cost` lines, as the feature NAME (default: Cost0, Cost1, ...)",
    )
    add_encoding(parser)


def add_references(parser: Parser, *, required: bool) -> None:
    """Add --ref, and the flags of `Judge`."""
    add = parser.add_argument
    add(
        "--ref",
        nargs="+",
        action="extend",
        required=required,
        metavar="FILE",
        help="references, one line for each id",
    )
    add(
        "--num-refs",
        type=whole_number(1),
        metavar="N",
        help="the most tab-separated references on a line (default: the same on every line)",
    )
    add("--partial", action="store_true", help="leave out references whose ids the list lacks")
    add(
        "--trust-refs",
        action="store_true",
        help="accept references that look like those of other sentences",
    )
    add("--metric", choices=list(METRICS), help="default: bleu")
    add(
        "--tokenize",
        choices=["none", "13a", "intl", "zh", "char"],
        help="sacrebleu's tokeniser for BLEU and WER (default: none)",
    )
    add(
        "--lowercase",
        action=argparse.BooleanOptionalAction,
        help="ignore case in the metric; or count it, even if the references are cased differently",
    )
    add("--seed", type=whole_number(0), default=1, metavar="S")


def recall(arguments: Arguments, settings: "rbmlm_rerank.TuningSettings") -> None:
    """Fill in the flags that were not given, from the settings that the weights were tuned with."""
    saved = {"undo": settings.subwords, "factor": settings.factor, "ids": settings.ids}
    if arguments.ref:
        # Defaults stay unset, so that these references are checked for case and tokenisation too.
        saved["metric"] = None if settings.metric == "bleu" else settings.metric
        saved["normalize"] = settings.normalize
        saved["lowercase"] = settings.lowercase or None
        if (arguments.metric or settings.metric) in ("bleu", "wer") and settings.tokenize != "none":
            saved["tokenize"] = settings.tokenize
    flags = []
    for name, value in saved.items():
        if value is not None and getattr(arguments, name) is None:
            setattr(arguments, name, value)
            flags.append(f"--{name} {value}".removesuffix(" True"))
    if flags:
        _logger.info("as in tuning: %s", " ".join(flags))


def form_of(arguments: Arguments) -> ListFormat:
    """Return the format that the flags of `add_list` describe."""
    costs = {}
    for number, text in enumerate(arguments.kaldi_cost):
        named = not os.path.exists(text) and re.fullmatch(r"(\w+)=(.+)", text)
        name, path = named.groups() if named else (f"Cost{number}", text)
        if name in costs:
            arguments.parser.error(f"two costs are named {name}")
        costs[name] = path
    return ListFormat(
        dialect=arguments.format,
        encoding=arguments.encoding,
        subwords=arguments.undo,
        factor=arguments.factor,
        kaldi_costs=costs,
        ids=arguments.ids,
        per_sentence=arguments.per_sentence,
        merge=arguments.merge,
        normalize=None if arguments.normalize == "none" else arguments.normalize,
    )


def read_nbest(arguments: Arguments) -> "rbmlm_rerank.NBestList":
    """Read the list that the flags of `add_list` describe."""
    form = form_of(arguments)
    return rbmlm_rerank.NBestList.read(arguments.nbest, form, sentences=arguments.sentences)


def judge_of(arguments: Arguments, nbest: "rbmlm_rerank.NBestList") -> "rbmlm_rerank.Judge":
    """Judge a list as the flags of `add_references` say."""
    return rbmlm_rerank.Judge(
        nbest,
        arguments.ref,
        arguments.metric or "bleu",
        tokenize=arguments.tokenize,
        lowercase=arguments.lowercase,
        encoding=arguments.encoding,
        num_refs=arguments.num_refs,
        partial=arguments.partial,
        trust_references=arguments.trust_refs,
    )
