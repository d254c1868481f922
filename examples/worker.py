"""A worker that turns each order into exactly one invoice.

Start several, each with its own name, and they share the partitions of `orders`. A worker or a
node may be killed at any moment.

    tinylog topic create orders --partitions 6
    python examples/worker.py billing-1
"""

import sys
from contextlib import suppress

from tinylog_raft import Client, TransactionAbortedError, UnknownOutcomeError


def main(name: str) -> None:
    with Client() as log, log.subscribe("orders", group="billing", auto_commit=False) as orders:
        with log.transaction(name):
            pass  # This ends what a killed run left open, so that the group need not wait for it.
        while True:
            batch = orders.poll()
            # After either error, the subscription goes on from the last order that has an invoice.
            with (
                suppress(TransactionAbortedError, UnknownOutcomeError),
                log.transaction(name, subscription=orders) as tx,
            ):
                for order in batch:
                    tx.append("invoices", b"invoice for " + order.value, key=order.key)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
