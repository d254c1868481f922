"""A message's tag is on the wire and a command's is in the Raft log, so neither may ever change."""

from typing import get_args

import pytest

from tinylog_raft.core.messages import PeerMessage
from tinylog_raft.metadata.commands import Command, Entry

RELEASED = [
    (Entry, "Register Request Decision"),
    (
        Command,
        "CreateTopic AlterTopic DeleteTopic ChangeIsr Suspect Resign Appoint Trim Stop MarkDown "
        "MarkUp Reshape Join Describe Leave Forget Balanced Move Admit FinishMove StartOver "
        "CreateConfigured Configure ConfigureCluster CreateAssigned AddAssigned Reassign "
        "DeleteKeepingEpoch ChangeAcls ChangeUser",
    ),
    (
        PeerMessage,
        "Heartbeat Propose Standings Inspect Inspection Fetch Fetched SessionLost WantCopy Copy "
        "GiveUp raft.pre_vote raft.pre_vote_granted raft.request_vote raft.vote_granted "
        "raft.append raft.install_snapshot raft.appended raft.rejected raft.timeout_now "
        "raft.newer_term",
    ),
]


@pytest.mark.parametrize(("union", "released"), RELEASED, ids=["entries", "commands", "messages"])
def test_every_released_tag_is_still_in_use(union, released):
    tags = {kind.__struct_config__.tag for kind in get_args(union)}
    assert tags >= set(released.split())
