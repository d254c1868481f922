"""Three programs keep one replicated counter, with no server beside them.

Run each of these in its own terminal. Kill any one, and the other two go on counting.

    python examples/counter.py data/a 127.0.0.1:9101 127.0.0.1:9101,127.0.0.1:9102,127.0.0.1:9103
    python examples/counter.py data/b 127.0.0.1:9102 127.0.0.1:9101,127.0.0.1:9102,127.0.0.1:9103
    python examples/counter.py data/c 127.0.0.1:9103 127.0.0.1:9101,127.0.0.1:9102,127.0.0.1:9103
"""

import sys
import time
from contextlib import suppress

from tinylog_raft import (
    Client,
    EmbeddedNode,
    OffsetConflictError,
    TopicExistsError,
    UnavailableError,
    UnknownOutcomeError,
    UnknownTopicError,
)


def increment(log: Client) -> int:
    """Add one to the counter, and return its new value."""
    while True:
        with suppress(OffsetConflictError):  # Another program came first, so try again.
            last = log.latest("counter")
            value, offset = (int(last.value) + 1, last.offset + 1) if last else (1, 0)
            log.append("counter", str(value), expect_offset=offset)
            return value


def main(data_dir: str, listen: str, peers: str) -> None:
    with EmbeddedNode(data_dir, listen=listen, peers=peers) as node, Client(node.address) as log:
        while True:
            node.check()
            try:
                try:
                    print(increment(log), flush=True)
                except UnknownTopicError:
                    with suppress(TopicExistsError):
                        log.create_topic("counter", replicas=3)
            except (UnavailableError, UnknownOutcomeError) as error:
                print(error, file=sys.stderr)  # It takes two of the three programs to count.
            time.sleep(0.1)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
