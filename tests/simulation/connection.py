"""What a Kafka client knows of a partition: a cached leader, and one ordered connection to it."""

from collections import deque

from tinylog_raft.protocol.codes import Code, code_of

# After any other error, Java's client and librdkafka ask the same node again.
REFRESHING = {
    Code.UNKNOWN_TOPIC_OR_PARTITION,
    Code.LEADER_NOT_AVAILABLE,
    Code.NOT_LEADER_OR_FOLLOWER,
    Code.KAFKA_STORAGE_ERROR,
    Code.FENCED_LEADER_EPOCH,
}
REQUEST_TIMEOUT_S = 4.0  # Kafka's 30 s, scaled like the 3 s that a simulated write may wait.
DEFAULT_METADATA_AGE_S = 300.0  # Longer than any run.
_LATENCY_S = 0.001


def ask_for_leader(sim, partition_id, asked=None):
    """A node's answer, however stale: the leader and its epoch, or None."""
    asked = asked or sim.rng.choice(sim.nodes)
    if not asked.core or asked.is_paused:
        return None
    cluster = asked.core.cluster
    partition = cluster.state.partitions.get(partition_id)
    leader, epoch = cluster.leader_of(partition) if partition else (None, 0)
    return (sim.nodes[leader - 1], epoch) if leader else None


class _Request:
    def __init__(self, sent_at, on_answer):
        self.sent_at, self.on_answer, self.answer = sent_at, on_answer, None


class Connection:
    """Answers arrive in the order of their requests, and are lost if the connection closes.

    It asks for metadata again only when a real client would: after an error in `REFRESHING`, after
    the connection closes, and once the metadata is `metadata_age_s` old. While the connection is
    open, it asks the node that it is connected to.
    """

    def __init__(self, sim, partition_id, metadata_age_s=DEFAULT_METADATA_AGE_S):
        self.node, self.epoch = None, 0
        self._sim, self._partition_id = sim, partition_id
        self._metadata_age_s = metadata_age_s
        self._refresh_at = 0.0
        self._process = None  # The start of the node that this connection is to.
        self._in_flight = deque()

    @property
    def is_idle(self):
        return not self._in_flight

    def poll(self):
        """Notice a dead connection, and refresh the metadata if that is due.

        Returns whether requests can be sent.
        """
        now = self._sim.clock.now
        is_late = self._in_flight and now - self._in_flight[0].sent_at > REQUEST_TIMEOUT_S
        # A machine that has lost power does not even reset its connections.
        is_reset = self.node and self.node.has_power and self.node.core is not self._process
        if is_late or is_reset:
            self.close()
        if now >= self._refresh_at and self.is_idle:
            self._refresh()
        if self.node and not self._process:
            self._process = self.node.core
            if not self._process:
                self.close()
        return bool(self._process) and now < self._refresh_at

    def _refresh(self):
        # A frozen node never finishes the greeting, so a client asks another.
        is_open = self._process and self.node.core is self._process and not self.node.is_paused
        found = ask_for_leader(self._sim, self._partition_id, is_open and self.node)
        if found and found[1] >= self.epoch:  # Clients ignore an older epoch (KIP-320).
            self._sim.counts["metadata refreshes"] += 1
            (self.node, self.epoch), self._process = found, None
            self._refresh_at = self._sim.clock.now + self._metadata_age_s

    def _makes_refresh(self, error):
        return code_of(error) in REFRESHING

    def close(self):
        self._in_flight.clear()
        self._process, self._refresh_at = None, 0.0

    def send(self, deliver, on_answer):
        """`deliver(node, answer)` makes the request, and calls `answer(error, result)` once."""
        request = _Request(self._sim.clock.now, on_answer)
        self._in_flight.append(request)

        def answer(*outcome):
            request.answer = outcome
            self._sim.clock.after(_LATENCY_S, self._receive)

        if self.node.core is self._process:
            deliver(self.node, answer)

    def _receive(self):
        while self._in_flight and self._in_flight[0].answer:
            request = self._in_flight.popleft()
            error, _ = request.answer
            if error and self._makes_refresh(error):
                self._refresh_at = 0.0
            request.on_answer(*request.answer)
            if error and self.is_idle and self._process and self._process.cluster.is_cut_off:
                self.close()  # The node closes it, as `send_elsewhere` does.
