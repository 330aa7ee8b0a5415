"""The text of `--help`."""

import textwrap
from collections.abc import Mapping

from obit.cli.parser import Command
from obit.formats.batch.commands import SYSTEMS

_WIDTH = 100
_COLUMN = 30


def overview(commands: Mapping[str, str]) -> str:
    rows = "\n".join(f"  {name:12}{summary}" for name, summary in commands.items())
    others = "\n".join(f"  {' '.join(names)}" for names in SYSTEMS.values())
    return (
        "usage: obit COMMAND [OPTIONS]\n\n"
        "Run a batch job, stop its whole process tree properly, and say why it ended.\n\n"
        f"{rows}\n\n"
        f"Other systems' commands, with their own options:\n\n{others}\n\n"
        "obit COMMAND --help says more.\n"
    )


def command_help(command: Command, summary: str) -> str:
    forms = "\n       ".join(f"obit {command.name} {form}".rstrip() for form in command.usage)
    parts = [f"usage: {forms}", f"{summary[0].upper()}{summary[1:]}."]
    shorts = {name: f"{short}, " for short, name in command.short.items()}
    for heading, options in command.options.items():
        rows = [
            _row(
                f"{shorts.get(option.name, '')}{option.spelling} {option.syntax.placeholder}",
                option.help,
            )
            for option in options
        ]
        parts.append("\n".join([f"{heading}:", *rows]))
    parts.extend(textwrap.fill(text, _WIDTH) for text in command.about.split("\n\n") if text)
    return "\n\n".join(parts) + "\n"


def _row(label: str, text: str) -> str:
    label, indent = f"  {label} ", " " * _COLUMN
    body = textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent)
    return f"{label.rstrip()}\n{body}" if len(label) >= _COLUMN else label + body[len(label) :]
