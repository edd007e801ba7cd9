"""`rbmlm mix`."""

import sys

import rbmlm
from rbmlm.files import is_stream
from rbmlm.urls import without_secrets
from rbmlm_cli.arguments import Arguments, Commands, add_cache_dir, add_command, numbers
from rbmlm_cli.outputs import check_outputs
from rbmlm_cli.records import add_record_flags, record_reader
from rbmlm_cli.terminal import escape_controls


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "mix", mix)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="likelihood models, ARPA files, KenLM binaries")
    add("--valid", metavar="FILE", help="fit the weights on this text, and report perplexities")
    add("--weights", type=numbers, metavar="W,W,...", help="use these weights")
    add("-o", "--output", required=True, metavar="MIX", help="the file to write")
    add_record_flags(parser)
    add_cache_dir(parser)


def mix(arguments: Arguments) -> None:
    """Mix models word by word, and write a small file that serves as a model."""
    if not (arguments.valid or arguments.weights):
        arguments.parser.error("give --valid, to fit the weights, or --weights")
    check_outputs(arguments, [arguments.output], [*arguments.models, arguments.valid])
    blocks = arguments.valid and record_reader(arguments).sentence_blocks(arguments.valid)
    report = rbmlm.mix(
        arguments.models,
        arguments.output,
        valid=(line for block in blocks for line in block.decode().split("\n")) if blocks else None,
        weights=arguments.weights,
        cache_dir=arguments.cache_dir,
    )
    names, weights = [*arguments.models, arguments.output], [*report.weights, 1.0]
    shown = [
        f"{each:.1f}" for each in filter(None, [*report.member_perplexities, report.perplexity])
    ]
    lines = ["weight  perplexity  model"]
    for weight, perplexity, name in zip(weights, shown or ["-"] * len(names), names, strict=True):
        lines.append(f"{weight:6.3f}  {perplexity:>10}  {without_secrets(name)}")
    if shown:
        lines.append("The perplexities leave out each word that any member lacks.")
    file = sys.stderr if is_stream(arguments.output) else sys.stdout
    print(escape_controls("\n".join(lines)), file=file)
