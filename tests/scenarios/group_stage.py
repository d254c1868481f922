"""A `Stage` whose partition 0 is that of a consumer group, so its leader is the coordinator."""

import msgspec

from tests.scenarios.stage import Stage
from tests.simulation.cluster import TOPIC
from tests.simulation.group_history import GROUP
from tests.simulation.group_requests import (
    CommitRequest,
    FetchRequest,
    GroupRequest,
    JoinRequest,
    SyncRequest,
)
from tests.simulation.history import require
from tinylog_raft.core.api.groups import SETTINGS
from tinylog_raft.metadata.commands import CreateTopic
from tinylog_raft.protocol.groups import TOPIC as GROUPS_TOPIC
from tinylog_raft.protocol.groups import Caller, TopicPartition

OUTSIDER = Caller()
PLACE = TopicPartition(TOPIC, 0)
LONG_SESSION_S = 600


class GroupStage(Stage):
    def __init__(self, seed, replica_lag=60_000):
        super().__init__(seed)
        settings = msgspec.structs.replace(SETTINGS, partitions=1, replica_lag=replica_lag)
        self.command(CreateTopic(GROUPS_TOPIC, b"g" * 16, settings))
        self.partition_ids = self.partition_ids[::-1]
        self.wait_until_quiet()
        self.move(*self.replicas(1))  # So the controller is on none of its replicas.
        self.run_until(lambda: self.replicas() == self.replicas(1), "the move")
        self.wait_for_leader(self.replicas()[0])
        self.wait_until_quiet()
        self.group = self.checker.group

    def begin(self, request, node=None):
        """Send a request, by default to the coordinator."""
        return request.send(self, node or self.leader())

    def finish(self, request):
        self.run_until(lambda: request.is_answered, "an answer")
        return request

    def ask(self, request, node=None):
        return self.finish(self.begin(request, node))

    def call(self, method, *args, node=None):
        return self.ask(GroupRequest(method, GROUP, *args), node)

    def succeed(self, request, node=None):
        require(not self.ask(request, node).refusal, "the request is served", request)
        return request

    def commit_offset(self, caller=OUTSIDER):
        return self.succeed(CommitRequest(caller)).offset

    def fetch_offset(self):
        return self.succeed(FetchRequest()).result.get(PLACE)

    def begin_join(self, caller=OUTSIDER, session_s=LONG_SESSION_S):
        return self.begin(JoinRequest(caller, session_s))

    def joined(self, join, instance_id=None):
        """The caller that a join has made."""
        require(not self.finish(join).refusal, "the request is served", join)
        return Caller(join.result.member_id, instance_id, join.result.generation)

    def first_member(self, instance_id=None, session_s=LONG_SESSION_S):
        """It is alone in a stable group."""
        join = self.begin_join(Caller("", instance_id), session_s)
        caller = self.joined(join, instance_id)
        self.succeed(SyncRequest(self, caller, join.result.members))
        return caller

    def two_members(self):
        """The leader and the other member of a generation that is not assigned yet."""
        first = self.first_member()
        other, leader = self.begin_join(), self.begin_join(first)
        return self.joined(leader), self.joined(other), leader.result.members

    def kill_coordinator(self):
        """Returns the next one in the step in which it begins to lead."""
        old = self.leader()
        old.crash()
        self.run_until(lambda: self.leader() is not old and self.leadership(self.leader()))
        return self.leader()

    def batches_since(self, offset):
        """How many batches leaders have appended from this offset on."""
        return sum(base >= offset for _, base in self.history().written)
