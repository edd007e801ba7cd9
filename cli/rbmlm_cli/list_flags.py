"""The flags that say how to read an n-best list and how to judge it."""

import argparse
import logging
import os
import re
from typing import TYPE_CHECKING, Any

from rbmlm_cli.arguments import Arguments, Parser, add_encoding, whole_number
from rbmlm_rerank.counting import METRICS
from rbmlm_rerank.formats import DIALECTS, IDS, SUBWORDS, ListFormat

if TYPE_CHECKING:
    from rbmlm_rerank import Judge, NBestList, TuningSettings

_logger = logging.getLogger("rbmlm")


class _Remembered(argparse.Action):
    """A flag that a weights file remembers. One that is given wins, even at its default."""

    def __call__(self, parser: Parser, namespace: Arguments, value: Any, _: Any = None) -> None:
        setattr(namespace, self.dest, self.const if self.nargs == 0 else value)
        namespace.given = {*getattr(namespace, "given", ()), self.dest}


def add_list(parser: Parser) -> None:
    """Add NBEST, and the flags of `ListFormat`."""
    add = parser.add_argument
    add("nbest", nargs="?", default="-", metavar="NBEST", help="default: standard input")
    add("--format", choices=DIALECTS, default="auto", help="`moses` covers Joshua, cdec and Marian")
    add("--undo", choices=SUBWORDS, action=_Remembered, help="join subwords into words")
    add(
        "--factor",
        type=whole_number(-1, 999),
        action=_Remembered,
        metavar="N",
        help="the field of house|NN that is the word; -1 keeps tokens whole",
    )
    add(
        "--ids",
        choices=IDS,
        action=_Remembered,
        help="whether ids of digits are line numbers from 0, or utterances' names",
    )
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
        help="how many there are, if the last ids may be missing",
    )
    add(
        "--merge",
        action="store_true",
        help="an id that comes back after others has more hypotheses for the same sentence",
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
        help="the most references that tabs part on a line (default: as many as all lines have)",
    )
    add("--partial", action="store_true", help="leave out references whose ids the list lacks")
    add(
        "--trust-refs",
        action="store_true",
        help="accept references that look like those of other sentences",
    )
    add("--metric", choices=list(METRICS), default="bleu", action=_Remembered)
    add(
        "--tokenize",
        choices=["none", "13a", "intl", "zh", "char"],
        action=_Remembered,
        help="sacrebleu's tokeniser for BLEU and WER (default: none)",
    )
    switch: dict[str, Any] = {"dest": "lowercase", "action": _Remembered, "nargs": 0}
    add("--lowercase", const=True, help="ignore case in the metric", **switch)
    add(
        "--no-lowercase",
        const=False,
        help="heed case, even if the references are cased differently",
        **switch,
    )
    add("--seed", type=whole_number(0), default=1, metavar="S")


def recall(arguments: Arguments, settings: "TuningSettings") -> None:
    """Take the flags that were not given from those that the weights were tuned with."""
    remembered: dict[str, Any] = {
        "undo": settings.subwords,
        "factor": settings.factor,
        "ids": settings.ids,
    }
    given = getattr(arguments, "given", ())
    if arguments.ref:
        # What was not needed for the dev set is checked again for this one.
        remembered |= {"metric": settings.metric, "lowercase": settings.lowercase or None}
        metric = arguments.metric if "metric" in given else settings.metric
        if metric in ("bleu", "wer") and settings.tokenize != "none":
            remembered["tokenize"] = settings.tokenize
    taken = {
        name: value
        for name, value in remembered.items()
        if name not in given and value != getattr(arguments, name)
    }
    vars(arguments).update(taken)
    if taken:
        flags = (f"--{name} {value}".removesuffix(" True") for name, value in taken.items())
        _logger.info("as in tuning: %s", " ".join(flags))


def form_of(arguments: Arguments) -> ListFormat:
    """Return what `add_list` was given."""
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
    )


def read_nbest(arguments: Arguments) -> "NBestList":
    """Read the list that `add_list` was given."""
    from rbmlm_rerank import NBestList

    return NBestList.read(arguments.nbest, form_of(arguments), sentences=arguments.sentences)


def judge_of(arguments: Arguments, nbest: "NBestList") -> "Judge":
    """Judge a list as `add_references` was told to."""
    from rbmlm_rerank import Judge

    return Judge(
        nbest,
        arguments.ref,
        arguments.metric,
        tokenize=arguments.tokenize,
        lowercase=arguments.lowercase,
        encoding=arguments.encoding,
        num_refs=arguments.num_refs,
        partial=arguments.partial,
        trust_references=arguments.trust_refs,
    )
