"""Prints a command's warnings."""

import click

from greenroom.text import printable


def warn(text: str) -> None:
    """Prints a warning, unless the command has already printed it."""
    context = click.get_current_context(silent=True)
    said = context.meta.setdefault(__name__, set()) if context else set()
    if text not in said:
        said.add(text)
        click.echo(printable(f"Warning: {text}"), err=True)
