"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from tinylog_raft.util.address import split_address
from tinylog_raft.util.units import parse_duration

Command = TypeVar("Command", bound=Callable[..., Any])

# Sockets and librdkafka overflow on waits of some weeks.
DURATION_MAX_S = 7 * 86400


def duration(text: str) -> float:
    """A click type: seconds, above zero."""
    seconds = parse_duration(text)
    if not 0 < seconds <= DURATION_MAX_S:
        raise ValueError(f"{text!r} is out of range; give more than 0 and at most 7d")
    return seconds


def _addresses(text: str) -> list[str]:
    addresses = [address.strip() for address in text.split(",")]
    for address in addresses:
        split_address(address)
    return addresses


def client_options(command: Command) -> Command:
    """Give a command `brokers: list[str]` and `timeout: float`, in seconds."""
    brokers = click.option(
        "-b",
        "--brokers",
        type=_addresses,
        metavar="HOST:PORT,...",
        default="127.0.0.1:9092",
        envvar="TINYLOG_BROKERS",
        show_default=True,
        show_envvar=True,
        help="Nodes to contact; any one is enough.",
    )
    timeout = click.option(
        "--timeout",
        type=duration,
        metavar="DURATION",
        default="30s",
        show_default=True,
        help="How long to wait for the cluster.",
    )
    return brokers(timeout(command))


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
