"""`rbmlm info`, `export` and `eval`."""

import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import rbmlm
import rbmlm_training
from rbmlm.storage.ensemble_folder import member_paths
from rbmlm_cli.arguments import (
    Arguments,
    Commands,
    add_command,
    add_threads,
    whole_number,
)
from rbmlm_cli.outputs import check_outputs
from rbmlm_cli.records import add_record_flags, record_flags
from rbmlm_cli.scorers import add_connection, add_source, by_name, open_members
from rbmlm_cli.terminal import show, show_json

if TYPE_CHECKING:
    from rbmlm.api.values import ModelInfo


def register(commands: Commands) -> None:
    """Add the subcommands."""
    parser = add_command(commands, "info", info)
    parser.add_argument("model", nargs="?", metavar="MODEL")
    parser.add_argument("--server", metavar="HOST:PORT", help="describe a server's model")
    parser.add_argument("--json", action="store_true", help="write one JSON object")
    add_connection(parser)

    parser = add_command(commands, "export", export)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--npz", metavar="FILE", help="the folded arrays words, W, a and b")
    parser.add_argument(
        "--rows", metavar="FILE", help="the cached rows, for the Moses feature's path="
    )
    parser.add_argument("--word2vec", metavar="FILE", help="word vectors, which gensim loads")
    parser.add_argument(
        "--binary", action="store_true", help="word2vec's binary form, not its text"
    )

    parser = add_command(commands, "eval", evaluate)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("file", nargs="?", default="-", metavar="FILE")
    add_source(parser)
    parser.add_argument("--json", action="store_true", help="write one JSON object")
    parser.add_argument(
        "--cloze-words",
        type=whole_number(1),
        metavar="N",
        help="the cloze test is slow, so run it on only about N words "
        "(default: all, or up to 1,000 under a likelihood model)",
    )
    add_threads(parser)
    add_record_flags(parser)


def info(arguments: Arguments) -> None:
    """Describe a model, and how it was trained."""
    from rbmlm.mixing.kenlm_files import is_kenlm
    from rbmlm.storage.mixture_file import is_mixture
    from rbmlm.storage.model_file import read_info

    if (arguments.model is None) == (arguments.server is None):
        arguments.parser.error("give either a MODEL or --server HOST:PORT")
    names: Sequence[str] = ()
    if arguments.server:
        clients, names = open_members(arguments, None, arguments.server)
        infos = [client.info for client in clients]
    elif os.path.isdir(arguments.model):
        names = list(paths := member_paths(arguments.model))
        infos = list(map(read_info, paths.values()))
    elif is_mixture(arguments.model) or is_kenlm(arguments.model):
        infos = [rbmlm.load(arguments.model).info]
    else:
        infos = [read_info(arguments.model)]
    if arguments.json:
        show_json(by_name(names, list(map(dataclasses.asdict, infos))))
        return
    summaries = itertools.starmap(_summary, itertools.zip_longest(names, infos))
    show("\n\n".join("\n".join(f"{key:<16}{value}" for key, value in each) for each in summaries))


def _summary(member: str | None, model: "ModelInfo") -> Iterator[tuple[str, object]]:
    if member:
        yield "member", member
    yield "hash", model.hash
    if model.format_version:
        yield "format version", model.format_version
    yield "formula", model.formula + (" likelihood" if model.is_probability else "")
    yield "order", model.order
    for each in model.training.get("members", ()):
        yield "member", f"{each['name']}, with weight {each['weight']:.3f}"
    if model.hidden is None:
        return
    yield "hidden units", model.hidden
    yield "weights", f"{model.bits} bits"
    yield "vocabulary", " + ".join(f"{size:,}" for size in model.vocabulary_sizes)
    for block in model.sub_blocks:
        factor = f" of factor {model.text.factors[block['factor']]}" if model.text.factors else ""
        size = block["embedding_size"]
        shared = f", with shared embeddings of size {size}" if size else ""
        yield "sub-block", f"{block['role']}{factor}: {block['units']:,} units{shared}"
    if model.direct_order:
        yield "hashed n-grams", f"of 2 to {model.direct_order} words"
    if source := model.source:
        yield "source words", f"{source.vocabulary_size:,}"
        yield "lexicon", f"{source.lexicon_size:,} pairs"
        yield "source window", "ahead" if source.ahead else "aligned"
    text = model.text.to_json() | {"pieces": ""}  # too long to print: a SentencePiece model
    if model.text.has_whole_words:
        del text["units"]
    settings = (key if value is True else f"{key}={value}" for key, value in text.items() if value)
    yield "text", ", ".join(settings)
    if cases := model.text.letter_cases:
        yield "reads case as", " + ".join(each.case or "written" for each in cases)
    training = model.training
    with contextlib.suppress(KeyError, TypeError, ValueError):  # the record is free-form
        corpus = training["corpus"]
        yield "trained on", f"{corpus['words']:,} words in {corpus['sentences']:,} sentences"
        yield "objective", training["options"]["objective"]
        epochs, best = len(training["history"]), training["best_epoch"]
        yield "epochs", f"{epochs}, of which epoch {best} is kept"


def export(arguments: Arguments) -> None:
    """Write a model in a form that other programs read."""
    from rbmlm.storage import export as formats
    from rbmlm.storage.model_file import read_model_and_hash

    outputs = [path for path in (arguments.npz, arguments.rows, arguments.word2vec) if path]
    if not outputs:
        arguments.parser.error("say what to write: --npz, --rows or --word2vec")
    check_outputs(arguments, outputs, [arguments.model])
    model, model_hash = read_model_and_hash(arguments.model)
    if arguments.npz:
        formats.export_npz(model, arguments.npz)
    if arguments.rows:
        formats.export_rows(model, model_hash, arguments.rows)
    if arguments.word2vec:
        rbmlm.WordVectors.of(model).write_word2vec(arguments.word2vec, binary=arguments.binary)


def evaluate(arguments: Arguments) -> None:
    """Report a likelihood model's exact perplexity, and any model's accuracy on a cloze test."""
    if arguments.alignments and not arguments.source:
        arguments.parser.error("--alignments goes with --source")
    result = rbmlm_training.evaluate(
        arguments.model,
        arguments.file,
        threads=arguments.threads,
        cloze_words=arguments.cloze_words,
        source=arguments.source,
        alignments=arguments.alignments,
        **record_flags(arguments),
    )
    figures = {key: value for key, value in dataclasses.asdict(result).items() if value is not None}
    if arguments.json:
        print(json.dumps(figures))
    else:
        width = max(map(len, figures)) + 2
        for name, value in figures.items():
            print(f"{name:<{width}}{round(value, 4)}")
