import sys

from tinylog_raft.errors import TinylogError
from tinylog_raft.node.command import serve

try:
    serve()
except TinylogError as error:
    sys.exit(f"tinylog: {error}")
