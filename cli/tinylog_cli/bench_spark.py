"""tinylog bench spark"""

import click

from tinylog_cli.output import print_line, print_table, remark


@click.command()
@click.option("--quick", is_flag=True, help="Only check that it runs.")
def spark(quick: bool) -> None:
    """Compare tinylog's Spark connector with Spark's own for Kafka.

    Starts three nodes and a local Spark, and reads and writes 5 million records through each
    connector. It needs java, mvn and tinylog's `spark` extra. Exits 1 if a job fails or loses a
    record, but not if a target is missed.
    """
    from tinylog_bench.spark.compare import FULL, QUICK, compare

    for table in compare(QUICK if quick else FULL, remark).tables():
        print_line()
        print_table([table.header, *table.rows])
