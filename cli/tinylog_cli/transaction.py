"""tinylog transaction"""

import click

from tinylog_cli.options import client_options, json_option
from tinylog_cli.output import print_columns, print_json, print_line, print_table
from tinylog_raft.client import routes
from tinylog_raft.client.admin import AdminClient

_COLUMNS = ["id", "state", "producer_id", "epoch", "timeout_ms", "open_for_ms"]


@click.group()
def transaction() -> None:
    """List and inspect transactions.

    None needs an operator: each ends by its timeout at the latest.
    """


@transaction.command("list")
@click.option("--open", "only_open", is_flag=True, help="Show only those that have not ended.")
@json_option
@client_options
def list_transactions(only_open: bool, as_json: bool, brokers: list[str], timeout: float) -> None:
    """List the transactional ids, each with the state of its last transaction."""
    rows = AdminClient(brokers, timeout).request(*routes.LIST_TRANSACTIONS)["transactions"]
    rows = [row for row in rows if not only_open or row["open_for_ms"] is not None]
    if as_json:
        print_json(rows)
    else:
        print_columns(rows, _COLUMNS)


@transaction.command()
@click.argument("name", metavar="ID")
@json_option
@client_options
def describe(name: str, as_json: bool, brokers: list[str], timeout: float) -> None:
    """Show a transactional id, and the partitions of its open transaction."""
    found = AdminClient(brokers, timeout).request(*routes.describe_transaction(name))
    if as_json:
        print_json(found)
        return
    print_table([field, found[field]] for field in [*_COLUMNS, "has_offsets"])
    if found["partitions"]:
        print_line()
        print_columns(found["partitions"], ["topic", "partition"])
