"""`rbmlm predict`."""

import rbmlm
from rbmlm_cli.arguments import Arguments, Commands, add_command, add_encoding, whole_number
from rbmlm_cli.outputs import STANDARD_OUTPUT, check_outputs
from rbmlm_cli.scorers import add_model_and_file, model_and_file, open_rbm
from rbmlm_cli.terminal import show, show_json


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "predict", predict)
    add_model_and_file(parser, "PREFIX", 'such as "a man" (default: each line of standard input)')
    parser.add_argument("--top", type=whole_number(1), default=10, metavar="K", help="default: 10")
    parser.add_argument("--json", action="store_true", help="write JSON lines")
    parser.add_argument(
        "--no-bos", action="store_true", help="the prefix does not start a sentence"
    )
    add_encoding(parser)


def predict(arguments: Arguments) -> None:
    """Print a likelihood model's most probable next words, with their exact probabilities."""
    model, _ = model_and_file(arguments)
    prefix = arguments.file if arguments.server is None else arguments.model  # "" is a prefix too
    if prefix is None:
        check_outputs(arguments, [STANDARD_OUTPUT], ["-"])
    scorer = open_rbm(arguments, model)
    for text in rbmlm.read_lines("-", arguments.encoding) if prefix is None else [prefix]:
        for guess in scorer.predict(text, arguments.top, bos=not arguments.no_bos):
            if arguments.json:
                show_json(guess._asdict() | {"prefix": text})
            else:
                show(f"{guess.word}\t{guess.probability:.4f}")
        print(end="\n" if prefix is None and not arguments.json else "", flush=True)
