"""tinylog bench moves"""

import click

from tinylog_cli.output import print_table, remark


@click.command()
@click.option("--quick", is_flag=True, help="Only check that it runs.")
def moves(quick: bool) -> None:
    """Add a node under load, and time writes while replicas move to it.

    Starts its own nodes, and needs 3 GB of temporary disk space. Exits 1 if a record is lost, but
    not if a target is missed.
    """
    from tinylog_bench.moves import FULL, QUICK, measure

    table = measure(QUICK if quick else FULL, remark)
    print_table([table.header, *table.rows])
