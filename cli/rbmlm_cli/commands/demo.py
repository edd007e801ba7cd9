"""`rbmlm demo`."""

import argparse
import itertools
import json
import logging
import random
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from rbmlm.errors import InputError
from rbmlm.files import PathLike, atomic_write
from rbmlm.text.lines import split_words
from rbmlm.text.reader import read_lines
from rbmlm.text.streams import source_name
from rbmlm.text.subwords import subwords_in
from rbmlm_cli.arguments import Arguments, Commands, add_command, add_encoding
from rbmlm_cli.commands import filter as filter_command
from rbmlm_cli.commands import nbest
from rbmlm_cli.outputs import check_outputs
from rbmlm_cli.simulation import simulated_list
from rbmlm_cli.terminal import show

_logger = logging.getLogger("rbmlm")

_MAX_WORDS = 400_000  # keeps the demo short on any corpus
_HOLD_OUT_EVERY = 10
_EXAMPLES = 3


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "demo", demo)
    parser.add_argument(
        "corpus", nargs="?", metavar="CORPUS", help="default: Python's own reference manual"
    )
    parser.add_argument(
        "--dir", default="rbmlm-demo", help="where to leave the files (default: %(default)s)"
    )
    add_encoding(parser)


def demo(arguments: Arguments) -> None:
    """Train a small model, serve it, score with it, rerank a simulated list, and filter."""
    given = arguments.corpus and read_lines(arguments.corpus, arguments.encoding)
    sentences = _distinct_sentences(given or _python_manual())
    held_out = [text for text in sentences[1::_HOLD_OUT_EVERY] if len(set(text.split(" "))) > 1]
    if not held_out:
        raise InputError(
            f"{source_name(arguments.corpus)}: the demo needs two or more different sentences"
        )
    del sentences[1::_HOLD_OUT_EVERY]
    folder = Path(arguments.dir)
    if str(folder).startswith("-"):  # the commands below would take its files for flags
        folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    model, corpus, test = folder / "model.rbm", folder / "train.txt", folder / "held-out.txt"
    generator, words = random.Random(1), " ".join(sentences).split(" ")
    texts: dict[Path, Iterable[str]] = {corpus: sentences, test: held_out}
    for name, references in {"dev": held_out[::2], "test": held_out[1::2] or held_out}.items():
        texts[folder / f"{name}.ref"] = references
        texts[folder / f"{name}.nbest"] = simulated_list(references, words, generator)
    documents, kept = folder / "documents.jsonl", folder / "kept.jsonl"
    texts[documents] = _documents(held_out, generator)
    steps, checkpoint = _reranking_steps(folder, held_out), Path(f"{model}.checkpoint")
    outputs = [model, checkpoint, *texts, *(step[-1] for step in steps), kept]
    check_outputs(arguments, outputs, [arguments.corpus])
    for path, text in texts.items():
        with atomic_write(path) as file:
            file.writelines(f"{line}\n".encode() for line in text)

    from rbmlm_client import Client
    from rbmlm_server import Server
    from rbmlm_training import train

    _logger.info("Training. The first run also compiles the kernels, which takes most of the time.")
    progress = sys.stderr.isatty() and not arguments.quiet
    train(corpus, model, lowercase=True, progress=progress, resume=checkpoint.exists())
    scrambled = [_scramble(text, generator) for text in held_out]
    with Server(model, "127.0.0.1:0") as server, Client(server.address) as client:
        _logger.info("Scoring through a gRPC server at %s.", server.address)
        pairs = list(zip(client.score_batch(held_out), client.score_batch(scrambled), strict=True))

    print("\nHeld-out sentences and their scrambled forms; a higher score is better:\n")
    for number in sorted(range(len(pairs)), key=lambda n: abs(len(held_out[n]) - 55))[:_EXAMPLES]:
        show(f"{pairs[number][0]:9.2f}  {held_out[number]}")
        show(f"{pairs[number][1]:9.2f}  {scrambled[number]}\n")
    wins = sum(real > fake for real, fake in pairs)
    print(f"The real sentence wins {wins} of {len(pairs)} times ({wins / len(pairs):.1%}).")
    print(
        "\nReranking. The lists are simulated: held-out sentences with random mistakes. Real lists"
        "\ngain far less.\n"
    )
    for step in steps:
        _run(arguments, *step)
    print("\nFiltering documents, of which every other one has its words scrambled.\n")
    _run(arguments, "filter", model, documents, "--field", "text", "--keep", "50%", "-o", kept)
    kinds = [json.loads(line)["kind"] for line in read_lines(kept)]
    print(f"{kinds.count('real')} of the {len(kinds)} that were kept are real.")
    print("\nTry next:\n")
    _show("score", model, test, "--words")
    _show("eval", model, test)
    _show("serve", model)


def _show(*words: object) -> None:
    """Print a command as the user would type it."""
    is_off_path = Path(sys.argv[0]).stem == "rbmlm" and not shutil.which("rbmlm")
    show("  " + shlex.join([sys.argv[0] if is_off_path else "rbmlm", *map(str, words)]))
    sys.stdout.flush()


def _documents(sentences: list[str], generator: random.Random) -> Iterator[str]:
    """Yield JSON lines: a few sentences as they are, and then scrambled, in turn."""
    for start in range(0, min(len(sentences), 60), 3):
        real = sentences[start : start + 3]
        for kind, lines in {
            "real": real,
            "scrambled": [_scramble(x, generator) for x in real],
        }.items():
            yield json.dumps({"kind": kind, "text": "\n".join(lines)})


def _reranking_steps(folder: Path, references: list[str]) -> list[list[PathLike]]:
    """Return the words of some `rbmlm nbest` commands. Each ends with its output."""
    at = folder.joinpath
    model, weights = ("--model", at("model.rbm")), ("--weights", at("weights"))
    # BLEU needs sentences of four words. Subwords stay, because the model was trained on them.
    flags = ["--metric", "wer"] * all(text.count(" ") < 3 for text in references[::2])
    flags += ["--undo", "none"] * bool(subwords_in(references))
    return [
        ["nbest", "add", at("dev.nbest"), *model, "-o", at("dev.scored")],
        ["nbest", "add", at("test.nbest"), *model, "-o", at("test.scored")],
        ["nbest", "tune", at("dev.scored"), "--ref", at("dev.ref"), *flags, "-o", at("weights")],
        ["nbest", "rerank", at("test.scored"), *weights, "--ref", at("test.ref"), "-o", at("out")],
    ]


def _run(arguments: Arguments, *words: PathLike) -> None:
    """Print a command, and run it."""
    parser = argparse.ArgumentParser()
    nbest.register(commands := parser.add_subparsers())
    filter_command.register(commands)
    _show(*words)
    step = parser.parse_args(list(map(str, words)), Arguments(until_exit=arguments.until_exit))
    step.run(step)


def _distinct_sentences(lines: Iterator[str]) -> list[str]:
    """Drop repeats, so that no held-out sentence is also trained on."""
    sentences: dict[str, None] = {}
    total = 0
    for words in filter(None, map(split_words, lines)):
        sentences[" ".join(words)] = None
        if (total := total + len(words)) >= _MAX_WORDS:
            _logger.info(
                "The demo uses the first %s words; `rbmlm train` takes any number.", f"{total:,}"
            )
            break
    return list(sentences)


def _python_manual() -> Iterator[str]:
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise InputError(
            "this Python has no pydoc_data; name a text file: rbmlm demo CORPUS"
        ) from None

    paragraphs = itertools.chain.from_iterable(text.split("\n\n") for text in topics.values())
    for paragraph in paragraphs:
        for sentence in re.split(r"(?<=[.?!])\s+(?=[A-Z])", paragraph.strip()):
            tokens = re.findall(r"\w+(?:[’'-]\w+)*|[,.;:?!()]", sentence.replace("()", ""))
            is_prose = sentence.endswith(".") and not re.search(r">>>|::=|[-=*]{4}| = ", sentence)
            if is_prose and len(tokens) >= 5:
                yield " ".join(tokens)


def _scramble(sentence: str, generator: random.Random) -> str:
    words = sentence.split(" ")
    while " ".join(words) == sentence:
        generator.shuffle(words)
    return " ".join(words)
