"""The `tinylog bench` commands that each measure one feature, on nodes of their own."""

from importlib.util import find_spec
from pathlib import Path

import click

from tinylog_cli.output import print_json, print_line, print_table, remark

quick_option = click.option(
    "--quick", is_flag=True, help="Use a tiny load, only to check that the benchmark runs."
)


@click.command()
@quick_option
def groups(quick: bool) -> None:
    """Measure the stability and failover of groups.

    This starts its own nodes, keeps 100 consumer groups running, and counts their rebalances. Then
    it kills a group coordinator and times the failover. It prints the results as JSON.
    """
    import tempfile

    import msgspec

    from tinylog_bench.groups import FULL, QUICK, measure_groups

    with tempfile.TemporaryDirectory(prefix="tinylog-bench-") as directory:
        results = measure_groups(Path(directory), QUICK if quick else FULL, remark)
    print_json(msgspec.to_builtins(results))


@click.command()
@quick_option
def clients(quick: bool) -> None:
    """Compare the Python client with confluent-kafka.

    This starts its own nodes, and writes and reads through both clients. It also measures how much
    CPU the nodes use for HTTP long polls that are idle. It needs pyarrow.
    """
    from tinylog_bench.clients import FULL, QUICK, lines, measure

    if not find_spec("pyarrow"):
        raise click.ClickException("this benchmark needs pyarrow; run `pip install pyarrow`")
    for line in lines(measure(QUICK if quick else FULL)):
        print_line(line)


@click.command()
@quick_option
def moves(quick: bool) -> None:
    """Measure write latency while a node joins.

    This starts three nodes, puts them under load, and adds a fourth. It times the writes while
    replicas move to the new node. It needs 3 GB of temporary disk space.

    The exit code is 1 if a record is lost. A missed target does not change the exit code.
    """
    from tinylog_bench.moves import FULL, QUICK, measure

    table = measure(QUICK if quick else FULL, remark)
    print_table([table.header, *table.rows])


@click.command()
@quick_option
def acls(quick: bool) -> None:
    """Compare a small write with no ACLs and with 1,000.

    This starts one node that has users. One producer writes a record at a time, in runs that take
    turns. It prints the median and the range of each figure.
    """
    from tinylog_bench.acls import FULL, QUICK, measure

    table = measure(QUICK if quick else FULL, remark)
    print_table([table.header, *table.rows])


@click.command()
@quick_option
def spark(quick: bool) -> None:
    """Compare the Spark connector with Spark's Kafka connector.

    This starts three nodes and a local Spark. It reads and writes 5 million records through each
    connector. It needs java, mvn and tinylog's `spark` extra.

    The exit code is 1 if a job fails or loses a record. A missed target does not change the exit
    code.
    """
    from tinylog_bench.spark.compare import FULL, QUICK, compare

    for table in compare(QUICK if quick else FULL, remark).tables():
        print_line()
        print_table([table.header, *table.rows])
