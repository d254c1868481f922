"""A network that promises nothing. Messages cross it in their real encoding."""

import zlib

import msgspec

from tinylog_raft.core.messages import Call, CallAnswer, Heartbeat, PeerMessage
from tinylog_raft.replication.messages import (
    Copy,
    ReplicaFetchRequest,
    ReplicaFetchResponse,
    SessionLost,
    WantCopy,
)

RECORDS = (ReplicaFetchRequest, ReplicaFetchResponse, SessionLost, WantCopy, Copy)
CALLS = (Call, CallAnswer)
NODE_LOSS = 0.2
DISTANCE_S = 0.04
DISTANT_MISHAPS = 0.02

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(PeerMessage).decode


class Barrier:
    """Catches matching messages. `lift` loses them; `release` delivers them late."""

    def __init__(self, network, senders, receivers, kinds, matches):
        self._network = network
        self._senders, self._receivers = senders, receivers
        self._kinds, self._matches = kinds, matches
        self.caught = []

    def catches(self, sender, receiver, message):
        return (
            (self._senders is None or sender in self._senders)
            and (self._receivers is None or receiver in self._receivers)
            and isinstance(message, self._kinds)
            and (self._matches is None or self._matches(message))
        )

    def lift(self):
        if self in self._network.barriers:
            self._network.barriers.remove(self)

    def release(self):
        self.lift()
        caught, self.caught = self.caught, []
        for sender, receiver, data in caught:
            self._network.carry(sender, receiver, data)


class Network:
    def __init__(self, clock, rng, counts):
        self.barriers = []
        self.loss = self.duplication = self.jitter_s = 0.0
        self.late_calls = 0.0  # This share of calls and their answers comes late, or again.
        self.lossy = None  # This node loses `NODE_LOSS` of what it sends and receives.
        # This node's messages take `DISTANCE_S` longer, so many are in flight at once. A share of
        # `DISTANT_MISHAPS` is lost, and as many are overtaken.
        self.distant = None
        self.digest = 0  # Of all traffic, to show that a seed replays exactly.
        self._clock, self._rng, self._counts = clock, rng, counts
        self._arrivals = {}

    def block(self, senders=None, receivers=None, kinds=object, matches=None):
        """None means any node."""
        self.barriers.append(Barrier(self, senders, receivers, kinds, matches))
        return self.barriers[-1]

    def cut(self, these, those, kinds=object):
        return [self.block(these, those, kinds), self.block(those, these, kinds)]

    def heal(self):
        self.barriers.clear()
        self.lossy = self.distant = None
        self.loss = self.duplication = self.jitter_s = self.late_calls = 0.0

    def is_open(self, sender, receiver):
        return not any(b.catches(sender, receiver, Heartbeat(0, [])) for b in self.barriers)

    def send(self, sender, receiver, message, delay_s=0.0):
        """`delay_s` is the time that the sender has spent in slow writes in this step."""
        data = _encode(message)
        self.digest = zlib.crc32(data, self.digest)
        for barrier in self.barriers:
            if barrier.catches(sender, receiver, message):
                barrier.caught.append((sender, receiver, data))
                return
        loss = NODE_LOSS if self.lossy and self.lossy in (sender, receiver) else self.loss
        if self.distant in (sender, receiver):
            loss = max(loss, DISTANT_MISHAPS)
            delay_s += DISTANCE_S * (2 if self._rng.random() < DISTANT_MISHAPS else 1)
        if loss and self._rng.random() < loss:
            self._counts["messages lost"] += 1
            return
        if self.late_calls and isinstance(message, CALLS) and self._rng.random() < self.late_calls:
            self._counts["calls delayed or repeated"] += 1
            late_s = self._rng.choice([0.05, 0.3, 1.5]) * self._rng.expovariate(1)
            self._clock.after(delay_s + late_s, self.carry, sender, receiver, data)
            if self._rng.random() < 0.3:
                return
        if delay_s:
            self._clock.after(delay_s, self.carry, sender, receiver, data)
        else:
            self.carry(sender, receiver, data)
        if self.duplication and self._rng.random() < self.duplication:
            self._counts["messages repeated"] += 1
            self._clock.after(self._rng.expovariate(3), self.carry, sender, receiver, data)

    def carry(self, sender, receiver, data):
        now, link = self._clock.now, (sender.id, receiver.id)
        arrival = now + 0.0002 + 0.002 * self._rng.random()
        if self.jitter_s:
            arrival += self._rng.expovariate(1 / self.jitter_s)
            self._counts["messages delayed or reordered"] += 1
        else:
            arrival = self._arrivals[link] = max(arrival, self._arrivals.get(link, 0) + 1e-6)
        self._clock.after(arrival - now, self._arrive, sender, receiver, data)

    def _arrive(self, sender, receiver, data):
        message = _decode(data)
        if receiver.core and receiver.core.state.was_removed(sender.id):
            sender.retire()  # As the answer to its greeting would make it.
        elif receiver.core:
            receiver.step(receiver.core.receive, sender.id, message)
        elif isinstance(message, Heartbeat):
            sender.notice_refusal(receiver)
