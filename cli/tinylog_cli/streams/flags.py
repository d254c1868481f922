"""Checks for flags that exclude each other."""

import click
from click.core import ParameterSource


def refuse_together(*names: str) -> None:
    """Raise a usage error if more than one of these parameters of the command was given."""
    context = click.get_current_context()
    given = [
        parameter.opts[-1]
        for parameter in context.command.params
        if parameter.name in names
        and context.get_parameter_source(parameter.name) is not ParameterSource.DEFAULT
    ]
    if len(given) > 1:
        raise click.UsageError(f"{given[0]} and {given[1]} cannot be used together")
