import sys

from tinylog_raft.node.signals import stop_signals


def main() -> None:
    stop_signals.catch()

    from tinylog_raft.errors import TinylogError
    from tinylog_raft.node.command import serve
    from tinylog_raft.node.lines import one_line

    try:
        serve()
    except TinylogError as error:
        sys.exit(f"tinylog: {one_line(str(error))}")


main()
