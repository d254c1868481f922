"""tinylog pipeline"""

import click


@click.group()
def pipeline() -> None:
    """Load, archive, transform and replay with Spark."""
