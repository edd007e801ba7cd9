"""Write docs/commands.md from the parser of the command line.

With --check it writes nothing, and fails if the page is not current.

argparse's own help text depends on the terminal and on the Python version, so this reads the
parser's actions instead. argparse has no public way to list them.
"""

import argparse
import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from rbmlm_cli.main import build_parser

PAGE = Path(__file__).parent / "commands.md"
HEADING = """# Commands

This page lists every command and its arguments. `rbmlm COMMAND --help` prints the same for one
command, and `rbmlm --version` prints the version.
`python docs/generate_commands.py` writes the page from the parser.
"""
# Help that ends in "(default: 5)", or that is only "default: 5".
STATED_DEFAULT = re.compile(r"(.*) \(default: (.*)\)|()default: (.*)")

Parser = argparse.ArgumentParser


def commands(parser: Parser) -> Iterator[Parser]:
    """Yield the parser of each command that can be run, such as `rbmlm nbest add`."""
    choosers = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    if not choosers:
        yield parser
    for chooser in choosers:
        for child in chooser.choices.values():
            yield from commands(child)


def shown(actions: Sequence[argparse.Action]) -> list[argparse.Action]:
    """Return the actions that the page lists."""
    return [each for each in actions if each.dest != "help" and each.help != argparse.SUPPRESS]


def prose(text: str) -> str:
    """Return text on one line, with Markdown's special characters escaped outside `code`."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = (re.sub(r"[*<~$]|\b_+|_\b", escape, part) for part in parts[::2])
    return "`".join(parts)


def escape(match: re.Match[str]) -> str:
    """Put a backslash before each character of a match."""
    return "".join(f"\\{character}" for character in match[0])


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table."""
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    lines = [f"| {line} |" for line in lines]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def link(parser: Parser) -> str:
    """Return a link to a command's section."""
    return f"[`{parser.prog}`](#{parser.prog.replace(' ', '-')})"


def values(action: argparse.Action) -> str:
    """Return what stands for an action's values, such as `FILE ...`."""
    name = str(action.metavar or ("CHOICE" if action.choices else action.dest.upper()))
    return "" if action.nargs == 0 else f"{name} ..." if action.nargs in ("*", "+") else name


def spellings(action: argparse.Action) -> list[str]:
    """Return each way to write an argument."""
    return [f"{flag} {values(action)}".strip() for flag in action.option_strings or [""]]


def synopsis(parser: Parser) -> str:
    """Return a command with its positional arguments and its required flags."""
    words = [parser.prog]
    for action in parser._positionals._group_actions:
        words.append(f"[{values(action)}]" if action.nargs in ("?", "*") else values(action))
    words += [spellings(x)[0] for x in parser._actions if x.option_strings and x.required]
    return " ".join([*words, "[options]"])


def row(action: argparse.Action) -> list[str]:
    """Return an argument's spellings, its meaning and its default."""
    meaning, default = (action.help or "") % vars(action), ""
    if stated := STATED_DEFAULT.fullmatch(meaning):
        meaning, default = (each for each in stated.groups() if each is not None)
    elif action.option_strings and action.required:
        default = "required"
    elif action.default and action.default not in (argparse.SUPPRESS, "-", ["-"]):
        default = str(action.default)
    choices = ", ".join(f"`{each}`" for each in action.choices or ())
    parts = filter(None, [choices and f"one of {choices}", prose(meaning)])
    return [", ".join(f"`{each}`" for each in spellings(action)), ": ".join(parts), prose(default)]


def section(parser: Parser, first_seen: dict[tuple[str, str], Parser]) -> Iterator[str]:
    """Yield a command's paragraphs. A group of flags that an earlier command has becomes a link."""
    header = ["argument", "meaning", "default"]
    yield f"## `{parser.prog}`"
    yield from map(prose, inspect.cleandoc(parser.description or "").split("\n\n"))
    yield f"```text\n{synopsis(parser)}\n```"
    plain = parser._positionals, parser._optionals
    yield table(header, [row(each) for group in plain for each in shown(group._group_actions)])
    for group in parser._mutually_exclusive_groups:
        flags = ", ".join(f"`{each.option_strings[-1]}`" for each in group._group_actions)
        yield f"Give {'exactly' if group.required else 'at most'} one of these: {flags}."
    for group in parser._action_groups:
        if group in plain or not (actions := shown(group._group_actions)):
            continue
        title, rows = prose(group.title or ""), table(header, list(map(row, actions)))
        title = f"**{title[:1].upper()}{title[1:]}.**"
        if (first := first_seen.setdefault((title, rows), parser)) is not parser:
            yield f"{title} These flags are the same as for {link(first)}."
        else:
            yield f"{title} {prose(group.description or '')}".strip()
            yield rows
    if parser.epilog:
        yield prose(parser.epilog)


def page() -> str:
    """Return the page as it should be."""
    parsers = list(commands(build_parser()))
    summaries = [[link(x), prose((x.description or "").split("\n\n")[0])] for x in parsers]
    paragraphs = [HEADING.strip(), table(["command", "what it does"], summaries)]
    first_seen: dict[tuple[str, str], Parser] = {}
    for parser in parsers:
        paragraphs += section(parser, first_seen)
    return "\n\n".join(paragraphs) + "\n"


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    is_check, content = parser.parse_args().check, page()
    if not is_check:
        PAGE.write_text(content, encoding="utf-8")
    elif not PAGE.exists() or PAGE.read_text(encoding="utf-8") != content:
        sys.exit("docs/commands.md is not current: run python docs/generate_commands.py")


if __name__ == "__main__":
    main()
