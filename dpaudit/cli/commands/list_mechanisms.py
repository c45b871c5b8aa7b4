"""`dpaudit list`: show the reference mechanisms and audits. It parses but never imports them."""

import ast
import textwrap
import tomllib
from collections.abc import Iterator
from pathlib import Path

import click

from dpaudit.cli.console import print_output
from dpaudit.cli.exit_status import exit_with_status
from dpaudit.cli.reference_audits import (
    MECHANISMS_PACKAGE,
    find_package_directory,
    list_reference_audits,
)

_LINE_WIDTH = 100
_EXAMPLE = f"""\
Audit one as module:function. For example:
  dpaudit check {MECHANISMS_PACKAGE}.randomized_response:randomized_response \\
      --epsilon 1 --neighbors local --records integers:0:1"""


@click.command("list")
def list_mechanisms() -> None:
    """Show the reference mechanisms and audits that come with dpaudit."""
    modules = map(_describe_module, sorted(find_package_directory().glob("*.py")))
    print_output("\n\n".join([*filter(None, modules), _EXAMPLE, "\n".join(_describe_audits())]))
    exit_with_status()


def _describe_audits() -> Iterator[str]:
    audits = list_reference_audits()
    width = max(map(len, audits), default=0)
    yield "Reference audits. Run one by name, as in `dpaudit run laplace`:"
    for name, path in audits.items():
        yield f"  {name:<{width}}  {tomllib.loads(path.read_text('utf-8')).get('title', '')}"


def _describe_module(path: Path) -> str | None:
    module = ast.parse(path.read_bytes())
    functions = (node for node in module.body if isinstance(node, ast.FunctionDef))
    if not (mechanisms := list(filter(_is_mechanism, functions))):
        return None
    summary = " ".join((ast.get_docstring(module) or "").split("\n\n")[:2])
    lines = [f"{MECHANISMS_PACKAGE}.{path.stem}", _wrap_text(summary, 2)]
    for function in mechanisms:
        keywords = zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True)
        params = (key.arg + (f"={ast.unparse(value)}" if value else "") for key, value in keywords)
        lines.append(f"    {function.name}({', '.join(params)})")
        lines.append(_wrap_text((ast.get_docstring(function) or "").split("\n\n")[0], 8))
    return "\n".join(lines)


def _is_mechanism(function: ast.FunctionDef) -> bool:
    names = [argument.arg for argument in function.args.args]
    return not function.name.startswith("_") and names[:1] == ["data"] and "rng" in names


def _wrap_text(text: str, indent: int) -> str:
    return textwrap.indent(textwrap.fill(text, _LINE_WIDTH - indent), " " * indent)
