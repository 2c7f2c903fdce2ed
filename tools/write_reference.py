"""Writes docs/reference.md from the parser and the docstrings: python -m tools.write_reference"""

import argparse
import inspect
import pathlib
from collections.abc import Iterator
from typing import Any

import circlegan_jax
from circlegan_jax.cli.parser import build

PAGE = pathlib.Path(__file__).parents[1] / "docs" / "reference.md"
OPENING = """# Reference

Every command, and all that `circlegan_jax` exports. `python -m tools.write_reference` makes this page from the code.
[configs.md](configs.md) has the config's fields, and [extending.md](extending.md) the classes to subclass.
"""


def commands() -> Iterator[str]:
    for name, command in build()[1].items():
        rows = [_row(flag) for flag in command._actions if flag.dest != "help"]
        yield "\n".join([f"### circlegan {name}\n\n{command.description}\n\n| flag | meaning |\n|---|---|", *rows])


def _row(flag: argparse.Action) -> str:
    value = ", ".join(map(str, flag.choices or ()))
    notes = ["required"] * flag.required + [flag.help] + [f"one of {value}"] * bool(value)
    return f"| `{flag.option_strings[0] if flag.option_strings else flag.metavar}` | {'; '.join(filter(None, notes))} |"


def _call(name: str, function: Any) -> str:
    """Its signature without the types, whose spelling changes with Python's version."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]
    return f"{name}{inspect.Signature([one.replace(annotation=one.empty) for one in parameters])}"


def python_api() -> Iterator[str]:
    for name in sorted(circlegan_jax.__all__, key=lambda name: (name[0].isupper(), name)):
        thing = getattr(circlegan_jax, name)
        if not inspect.isclass(thing):
            yield f"### {name}\n\n`{_call(name, thing)}`\n\n{inspect.getdoc(thing)}"
            continue
        fields = ", ".join(f"`{field}`" for field in getattr(thing, "__dataclass_fields__", ()))
        yield f"### {name}\n\n{inspect.getdoc(thing)}" + f"\n\nIts fields are {fields}." * bool(fields)
        members = {title: getattr(thing, title) for title in vars(thing) if title[0] != "_"}
        for title, member in members.items():
            if inspect.isfunction(member) and f"`{title}`" not in fields:
                yield f"`{_call(f'{name}.{title}', member)}`: {inspect.getdoc(member)}"
            elif hasattr(member, "fget") or hasattr(member, "func"):
                yield f"`{name}.{title}`: {inspect.getdoc(member)}"


def page() -> str:
    return "\n\n".join([OPENING.strip(), "## Commands", *commands(), "## Python", *python_api()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
