"""Describe the public names, parameters and flags of the packages on the path.

At a release, `python tests/released/surface.py > tests/released/VERSION.jsonl` records them.
"""

import ast
import importlib
import inspect
import json
import pkgutil
from pathlib import Path

PACKAGES = [
    "rbmlm",
    *(f"rbmlm_{part}" for part in ("training", "proto", "server", "client", "rerank", "cli")),
]


def parameters(function):
    """Each parameter's name, kind and default. A default that is no literal is only noted."""

    def default(value):
        if value is inspect.Parameter.empty:
            return None
        return repr(value) if isinstance(value, int | float | str | tuple | None) else "..."

    return [
        [each.name, each.kind.name, default(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def flags(parser):
    """Yield each command's arguments, with what they accept."""
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                yield from flags(command)
        else:
            for name in action.option_strings or [action.dest]:
                yield (
                    f"{parser.prog} {name}",
                    {
                        "nargs": action.nargs,
                        "default": repr(action.default),
                        "required": action.required,
                        "choices": action.choices and list(action.choices),
                    },
                )


def _defined(statements):
    for node in statements:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                names = target.elts if isinstance(target, ast.Tuple) else [target]
                yield from ((name.id, node) for name in names if isinstance(name, ast.Name))


def _describe(owner, prefix, statements):
    for name, node in _defined(statements):
        if name.startswith("_"):
            continue
        value = getattr(owner, name, None)
        is_exception = isinstance(value, type) and issubclass(value, BaseException)
        has_own_parameters = inspect.isroutine(value) or (
            isinstance(node, ast.ClassDef) and not is_exception
        )
        if has_own_parameters and not isinstance(node, ast.Assign | ast.AnnAssign):
            yield f"{prefix}{name}", parameters(value)
        elif isinstance(node, ast.AnnAssign) and isinstance(owner, type):
            continue  # a field, which the class's parameters have
        else:
            yield f"{prefix}{name}", None
        if isinstance(node, ast.ClassDef):
            yield from _describe(value, f"{prefix}{name}.", node.body)


def names():
    """Yield `module:name` for all that a module defines or exports, with any parameters."""
    for package in map(importlib.import_module, PACKAGES):
        for name in getattr(package, "__all__", ()):
            yield f"{package.__name__}:{name}", None
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if "_pb2" not in found.name:  # `buf breaking` guards the generated code
                module = importlib.import_module(found.name)
                tree = ast.parse(Path(module.__file__).read_text())
                yield from _describe(module, f"{found.name}:", tree.body)


if __name__ == "__main__":
    from rbmlm_cli.main import build_parser

    for entry in [*names(), *flags(build_parser())]:
        print(json.dumps(entry, ensure_ascii=False))
