"""The process of an `EmbeddedNode`. Its arguments are the program's pid and the node's settings.

It prints an empty line when it is ready. If it fails, it prints the error as a line of JSON.
"""

import asyncio
import json
import logging
import os
import sys
import threading
import time
from typing import Any

import msgspec

from tinylog_raft import errors
from tinylog_raft.node.command import run
from tinylog_raft.node.config import Config
from tinylog_raft.node.node import Node
from tinylog_raft.node.signals import stop_signals

logger = logging.getLogger("tinylog_raft.node")

_POLL_S = 0.05


def _end_with(program: int) -> None:
    """Exit when the program is gone, and at once, so that its next run finds the port free.

    A pipe would not show that, because the program's forks keep it open.
    """
    while os.getppid() == program:
        time.sleep(_POLL_S)
    os._exit(1)


async def _serve(config: Config) -> None:
    node = Node(config)
    running = asyncio.create_task(node.run())
    # A member does not wait for its peers, because the same program may be about to start them.
    while set(config.peers) <= {config.address} and _is_starting_alone(node.status()):
        if (await asyncio.wait([running], timeout=_POLL_S))[0]:
            break
    else:
        print(flush=True)
    await running


def _is_starting_alone(status: dict[str, Any]) -> bool:
    nodes = status["nodes"]
    return not nodes or (len(nodes) == 1 and nodes[0]["state"] != "up")


def main() -> None:
    stop_signals.catch()
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    try:
        run(msgspec.convert(json.loads(sys.argv[2]), Config), _serve)
    except errors.TinylogError as error:
        logger.error("%s", error)
        print(json.dumps(errors.to_json(error)), flush=True)
        sys.exit(1)


if __name__ == "__main__":
    main()
