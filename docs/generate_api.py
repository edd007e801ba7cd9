"""Write docs/api.md from the docstrings of all that the public modules export.

It fails if a docstring leaves out a parameter, a result or a field. With --check it writes nothing,
and also fails if the page is not current.
"""

import argparse
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "api.md"
MODULES = [
    "rbmlm",
    "rbmlm_training",
    "rbmlm_rerank",
    "rbmlm_client",
    "rbmlm_server",
    "rbmlm_adapters.batches",
    "rbmlm_adapters.datatrove",
    "rbmlm_adapters.kenlm",
    "rbmlm_adapters.pyctcdecode",
    "rbmlm_adapters.flashlight",
    "rbmlm_adapters.transformers",
]
INTERNAL_METHODS = {"DocumentScorer.check_probabilities", "DocumentScorer.log_perplexities"}
WITHOUT_PUBLIC_METHODS = {"rbmlm.Model", "rbmlm.Sources", "rbmlm.TextSettings"}
HEADING = """# The Python interface

This page lists the whole public interface: what each module's `__all__` exports. Anything else
may change in any release. `python docs/generate_api.py` writes the page from the docstrings.
"""

faults: list[str] = []


def exports(loader: griffe.GriffeLoader, module: str) -> list[griffe.Object]:
    """Return the definitions of what a module exports."""
    imported, found = importlib.import_module(module), loader.modules_collection[module]
    targets = (found[name] for name in sorted(imported.__all__, key=str.lower))
    return [each.final_target if each.is_alias else each for each in targets]


def signature(function: griffe.Function) -> str:
    """Return a function's parameters with their defaults."""
    parts: list[str] = []
    for each in function.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        if each.kind.value == "keyword-only" and not any(part[0] == "*" for part in parts):
            parts.append("*")
        if each.name not in ("self", "cls"):
            default = f"={each.default}" if each.default and not stars else ""
            parts.append(f"{stars}{each.name}{default}")
    return f"({', '.join(parts)})"


def description(member: griffe.Object, function: griffe.Function | None) -> Iterator[str]:
    """Yield the paragraphs of a docstring, and note what it leaves out."""
    if not member.docstring:
        faults.append(f"{member.path} has no docstring")
        return
    wanted = {each.name for each in function.parameters} - {"self", "cls"} if function else set()
    if member.is_function and function and str(function.returns) != "None":
        wanted.add("its result")
    items: list[str] = []
    for section in member.docstring.parse(
        "google", warnings=False, returns_multiple_items=False, returns_named_value=False
    ):
        kind = section.kind.value
        if kind in ("text", "admonition"):
            yield str(section.value if kind == "text" else section.value.description)
            continue
        for entry in section.value:
            name, text = getattr(entry, "name", ""), " ".join(entry.description.split())
            if kind in ("parameters", "attributes"):
                wanted.discard(name.lstrip("*"))
                items.append(
                    f"- `{name}`{f' (`{entry.annotation}`)' if entry.annotation else ''}: {text}"
                )
            else:
                wanted -= set() if kind == "raises" else {"its result"}
                annotation = entry.annotation if kind == "raises" else function.returns
                items.append(f"- **{kind.title()}** `{annotation}`: {text}")
    if items:
        yield "\n".join(items)
    faults.extend(f"{member.path} does not document {name}" for name in sorted(wanted))


def entry(member: griffe.Object, module: str) -> Iterator[str]:
    """Yield the paragraphs of one export."""
    path = f"{module}.{member.name}"
    if not member.is_class:
        function = member if member.is_function else None
        yield f"### `{path}{signature(function) if function else ''}`"
        yield from description(member, function)
        return
    has_arguments = member.docstring and "\nArgs:" in member.docstring.value
    constructor = member.all_members.get("__init__") if has_arguments else None
    yield f"### class `{path}{signature(constructor) if constructor else ''}`"
    if bases := [str(base) for base in member.bases if str(base) != "abc.ABC"]:
        yield f"Derives from {', '.join(f'`{base}`' for base in bases)}."
    yield from description(member, constructor)
    for name, each in {} if path in WITHOUT_PUBLIC_METHODS else member.members.items():
        is_method = not each.is_alias and (each.is_function or "property" in each.labels)
        is_override = not (is_method and each.docstring) and any(
            name in base.members for base in member.mro()
        )
        is_internal = name[0] == "_" or f"{member.name}.{name}" in INTERNAL_METHODS
        if is_method and not (is_internal or is_override):
            is_property = any(
                str(one.value) == "on_first_use" for one in getattr(each, "decorators", ())
            )
            function = each if each.is_function and not is_property else None
            prefix = "async " if "async" in each.labels else ""
            yield f"#### `{prefix}{member.name}.{name}{signature(function) if function else ''}`"
            yield from description(each, function)


def page() -> str:
    """Return the page as it should be."""
    loader = griffe.GriffeLoader(search_paths=sorted(ROOT.glob("*/")), allow_inspection=False)
    for package in dict.fromkeys(module.partition(".")[0] for module in MODULES):
        loader.load(package)
    contents = ", ".join(f"[`{each}`](#{each.replace('.', '')})" for each in MODULES)
    paragraphs = [HEADING.strip(), contents]
    for module in MODULES:
        paragraphs += [f"## `{module}`", loader.modules_collection[module].docstring.value]
        for member in exports(loader, module):
            paragraphs += entry(member, module)
    return "\n\n".join(paragraphs) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    is_check, content = parser.parse_args().check, page()
    if not is_check:
        PAGE.write_text(content, encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != content:
        faults.append("docs/api.md is not current: run python docs/generate_api.py")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
