"""The commit modes, by the name that a topic's `commit` setting gives."""

from tinylog_raft.metadata.rule import Rules
from tinylog_raft.replication.isr import IsrRule
from tinylog_raft.replication.majority import MajorityRule

RULES: Rules = {"isr": IsrRule(), "majority": MajorityRule()}
