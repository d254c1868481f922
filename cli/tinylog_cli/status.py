"""tinylog status"""

import time

import click

from tinylog_cli.options import client_options, duration, json_option
from tinylog_cli.output import print_json, print_line, print_table
from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.errors import UnavailableError

POLL_INTERVAL_S = 0.1
MOVES_SHOWN_MAX = 10


@click.command()
@click.option(
    "--wait",
    "wait_s",
    type=duration,
    metavar="SECONDS",
    help="Wait up to this long for the cluster to become healthy.",
)
@json_option
@client_options
def status(wait_s: float | None, as_json: bool, brokers: list[str], timeout: float) -> None:
    """Show the cluster's nodes and any problems.

    The command exits 0 only if the cluster is healthy: every node is up, and every partition has a
    leader and all its replicas in sync.
    """
    admin = AdminClient(brokers, timeout)
    report = _wait_until_healthy(admin, wait_s) if wait_s else admin.status()
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if not report["healthy"]:
        raise click.exceptions.Exit(1)


def _wait_until_healthy(admin: AdminClient, wait_s: float) -> Json:
    """Poll the status, and return the first healthy report, or the last one at the deadline."""
    deadline = time.monotonic() + wait_s
    while True:
        try:
            report = admin.status()
            if report["healthy"] or time.monotonic() >= deadline:
                return report
        except UnavailableError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(POLL_INTERVAL_S)


def _print_report(report: Json) -> None:
    if report["cluster_id"] is None:
        print_line("The cluster has not formed yet.")
    else:
        verdict = "healthy" if report["healthy"] else "not healthy"
        print_line(f"Cluster {report['cluster_id']} is {verdict}. Record codec: {report['codec']}.")
    if report["nodes"]:
        print_line()
        print_table(node_table(report))
    if moves := report.get("moves"):
        print_line()
        print_table([("MOVING", "FROM", "TO", "COPIED"), *map(_move_row, moves[:MOVES_SHOWN_MAX])])
        if len(moves) > MOVES_SHOWN_MAX:
            print_line(f"and {len(moves) - MOVES_SHOWN_MAX:,} more; --json lists them all")
    for heading, lines in ("Problems:", report["problems"]), ("Warnings:", report["warnings"]):
        if lines:
            print_line()
            print_line(heading)
        for line in lines:
            print_line(f"  {line}")


def node_table(report: Json) -> list[list[object]]:
    """Return the table's rows. A node of an earlier version omits `rack` and `leaving`."""
    has_racks = any(node.get("rack") for node in report["nodes"])
    rows: list[list[object]] = [["NODE", "ADDRESS", "STATE", "ROLE", "RACK"]]
    for node in report["nodes"]:
        state = f"{node['state']},leaving" if node.get("leaving") else node["state"]
        role = _role(node, report["controller"])
        rows.append([node["id"], node["address"], state, role, node.get("rack") or None])
    return rows if has_racks else [row[:-1] for row in rows]


def _move_row(move: Json) -> tuple[object, ...]:
    copied = f"{move['copied']:,} of {move['total']:,}"
    return f"{move['topic']}-{move['partition']}", move["source"], move["target"], copied


def _role(node: Json, controller: int | None) -> str:
    if node["id"] == controller:
        return "controller"
    return "voter" if node["voter"] else "non-voter"
