"""tinylog bench

Each command imports its benchmark only when it runs, so that `--help` stays fast.
"""

import signal

import click

from tinylog_cli.bench.comparisons import peers, quorum, report
from tinylog_cli.bench.faults import failover, stalls
from tinylog_cli.bench.features import acls, clients, groups, moves, spark
from tinylog_cli.bench.load import run
from tinylog_cli.bench.transactions import transactions


@click.group(
    commands=[
        *(run, quorum, peers, report, failover, stalls),
        *(clients, groups, moves, acls, spark, transactions),
    ]
)
def bench() -> None:
    """Measure throughput and latency."""
    # Treat SIGTERM like Ctrl-C, so that the run still deletes its topic and stops its nodes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
