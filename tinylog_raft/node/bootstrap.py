"""Gets an empty node into a cluster, without ever creating a second cluster by accident.

If any node in --peers has a cluster, this node joins it. Otherwise the node with the lowest address
bootstraps one, but only when every listed node reports that it is empty and has the same list. The
others then find their own identities in its bootstrap record.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from tinylog_raft.consensus.raft import Writes, bootstrap_rows
from tinylog_raft.consensus.store import RaftStore
from tinylog_raft.errors import StartupError
from tinylog_raft.metadata.machine import bootstrap_state
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.metadata.voters import voters_wanted
from tinylog_raft.node.config import ROLES, Config
from tinylog_raft.peers.handshake import PROTOCOL, Answer, BootstrapRecord, Hello
from tinylog_raft.peers.peering import probe
from tinylog_raft.replication.rules import RULES
from tinylog_raft.security.policy import Security
from tinylog_raft.storage.directory import DataDirectory

logger = logging.getLogger(__name__)

_KEY = b"founding"  # The bootstrap record's key in the Raft store, which must not change.
_STARTING = "this node is starting"
_POLL_S = 0.05
_QUIET_POLLS = 40  # Log nothing for this many polls, since peers may be starting at the same time.
_POLLS_PER_MEMBER = 20
# Wait this long before bootstrapping. If a cluster has a member at this address, its nodes try to
# connect more often than this, and so reveal it.
_CLAIM_WAIT_S = 0.3


def _order(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host, int(port)


class Bootstrap:
    """Finds this node's cluster at startup: the stored one, one to join, or a new one.

    It polls the nodes in --peers, and saves the outcome in the Raft store as a `BootstrapRecord`.
    Until then, `waiting_for` says what is missing. It also answers other nodes' probes, and checks
    that the data directory belongs to the same cluster as the peers.
    """

    def __init__(
        self, config: Config, directory: DataDirectory, store: RaftStore, security: Security
    ) -> None:
        self._config = config
        self._security = security
        self._directory = directory
        self._store = store
        self._identity = directory.identity.member
        self._peers = sorted(config.peers or [config.address], key=_order)
        self._roles = tuple(role for role in ROLES if role in config.roles)
        self._claim: Hello | None = None
        self._join_attempts = 0
        self.waiting_for = _STARTING
        stored = store.load().get(_KEY)
        self.record = msgspec.msgpack.decode(stored, type=BootstrapRecord) if stored else None
        if directory.identity.cluster_id not in (None, self.record and self.record.cluster_id):
            raise StartupError(
                f"{directory.root}/raft is missing or is another cluster's; a node must not "
                "forget its votes, so put it back"
            )

    @property
    def is_alone(self) -> bool:
        return self.record is not None and len(self.record.members) == 1

    def answer(self, refusal: str | None) -> Answer:
        return Answer(
            self._identity, self._config.address, self._peers, self.record, refusal, self._roles
        )

    def on_hello(self, hello: Hello) -> None:
        """Note a hello that shows that a cluster expects another member at this address."""
        if hello.cluster_id and hello.recipient not in ("", self._identity):
            self._claim = hello

    async def join_or_bootstrap(self) -> int:
        """Wait until this node has a cluster, and return its id in it."""
        claims_due_at, polls = time.monotonic() + _CLAIM_WAIT_S, 0
        while self.record is None:
            was_waiting_for = self.waiting_for
            answers = await self._ask_peers()
            polls += 1
            records = {peer: a.bootstrap for peer, a in answers.items() if a and a.bootstrap}
            if records:
                await self._enter_existing(records)
            elif (record := self._propose_cluster(answers)) and time.monotonic() > claims_due_at:
                self._adopt(record)
            if self.record is None:
                has_changed = polls > _QUIET_POLLS and self.waiting_for != was_waiting_for
                if has_changed or polls == _QUIET_POLLS:
                    logger.warning("%s", self.waiting_for)
                await asyncio.sleep(_POLL_S if polls < _QUIET_POLLS else 5 * _POLL_S)
        self.waiting_for = _STARTING
        member = self._member()
        me = member.id
        if member.roles != self._roles:
            raise StartupError(
                f"this node began with --roles {','.join(member.roles)}, and roles cannot "
                "be changed; start it with those"
            )
        if self._directory.identity.cluster_id is None:
            with self._writing():
                self._directory.enter_cluster(self.record.cluster_id, me)
        return me

    def _member(self) -> NodeInfo:
        assert self.record
        return next(m for m in self.record.members if m.identity == self._identity)

    def removal(self) -> StartupError:
        """Return the error with which a node that was removed from its cluster exits."""
        assert self.record
        return StartupError(
            f"node {self._member().id} was removed from cluster {self.record.cluster_id}; to "
            f"join as a new node, move {self._directory.root} away, and start with a member's "
            "address in --peers"
        )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StartupError(f"cannot use {self._directory.root}: {error}") from None

    async def check_peers(self) -> dict[str, str]:
        """Return the address of each peer that answers, by its identity.

        Raises StartupError if this node was removed, or if its peers are in another cluster.
        """
        assert self.record
        me, cluster_id = self._member(), self.record.cluster_id
        hello = Hello(PROTOCOL, "probe", me.id, self._config.address, cluster_id, me.identity)
        answers = await self._ask_peers(hello)
        if any(answer and answer.is_removed for answer in answers.values()):
            raise self.removal()
        foreign = {
            address: answer.bootstrap.cluster_id
            for address, answer in answers.items()
            if answer and answer.bootstrap and answer.bootstrap.cluster_id != self.record.cluster_id
        }
        bootstrapped = sum(bool(answer and answer.bootstrap) for answer in answers.values())
        enough = max(1, min(len(answers), len(self.record.members) - 1))
        if len(foreign) == bootstrapped >= enough:
            address, theirs = next(iter(foreign.items()))
            raise StartupError(
                f"{self._directory.root} belongs to cluster {self.record.cluster_id}, but "
                f"{address} is in another cluster, {theirs}; check --data-dir and --peers"
            )
        return {answer.identity: address for address, answer in answers.items() if answer}

    async def _ask_peers(self, hello: Hello | None = None) -> dict[str, Answer | None]:
        others = [peer for peer in self._peers if peer != self._config.address]
        answers = await asyncio.gather(*(probe(peer, self._security, hello) for peer in others))
        return dict(zip(others, answers, strict=True))

    async def _enter_existing(self, records: dict[str, BootstrapRecord]) -> None:
        for record in records.values():
            if any(member.identity == self._identity for member in record.members):
                self._adopt(record)
                return
        clusters = {record.cluster_id: peer for peer, record in records.items()}
        if len(clusters) > 1:
            which = " and ".join(f"{peer} is in {name}" for name, peer in clusters.items())
            raise StartupError(f"--peers names nodes of different clusters: {which}")
        await self._ask_to_join(list(records), next(iter(clusters)))

    async def _ask_to_join(self, members: list[str], cluster_id: str) -> None:
        """Ask one member to admit this node. Members take turns, since one may be cut off."""
        self._join_attempts += 1
        peer = members[self._join_attempts // _POLLS_PER_MEMBER % len(members)]
        address, rack = self._config.address, self._config.rack
        hello = Hello(PROTOCOL, "join", 0, address, "", self._identity, "", self._roles, rack)
        answer = await probe(peer, self._security, hello)
        welcome = answer and answer.welcome
        if answer and answer.bootstrap and welcome and welcome.member:
            cluster_id = answer.bootstrap.cluster_id
            self._save(BootstrapRecord(cluster_id, [welcome.member], b""), welcome.raft_rows)
            logger.info("joined cluster %s, as node %d", cluster_id, welcome.member.id)
        else:
            why = welcome.waiting_for if welcome else "it is not ready, or is of an older release"
            self.waiting_for = f"waiting to join cluster {cluster_id} through {peer}: {why}"

    def _propose_cluster(self, answers: dict[str, Answer | None]) -> BootstrapRecord | None:
        """Return a new cluster's record if this node should bootstrap it, or set `waiting_for`.

        This is called only when no listed node has a cluster.
        """
        if silent := ", ".join(peer for peer, answer in answers.items() if answer is None):
            self.waiting_for = (
                f"waiting for {silent} to start; if it is running, check --peers, and that both "
                "nodes have the same settings for TLS and the cluster secret"
            )
            return None
        if self._claim:
            raise StartupError(
                f"{self._claim.address} is in cluster {self._claim.cluster_id}, which has a member "
                f"at {self._config.address}; to replace that member, add {self._claim.address} to "
                "--peers, or else check --data-dir and --listen"
            )
        if self._config.address not in self._peers:
            self.waiting_for = (
                f"waiting for {', '.join(self._peers)} to have a cluster to join; to bootstrap "
                "one together, give every node the same --peers, including "
                f"{self._config.address}"
            )
            return None
        nodes = {self._config.address: self.answer(None)}
        for peer, answer in answers.items():
            assert answer
            if answer.peers != self._peers or answer.address != peer:
                self.waiting_for = (
                    f"waiting for {peer}, which calls itself {answer.address!r} and has --peers "
                    f"{','.join(answer.peers)!r}; give every node the same list"
                )
                return None
            nodes[peer] = answer
        for role in ROLES:
            if not any(role in node.roles for node in nodes.values()):
                problem = f"no node has the role {role!r}; add it to the --roles of at least one"
                if not answers:
                    raise StartupError(problem)
                self.waiting_for = problem
                return None
        if self._peers[0] != self._config.address:
            self.waiting_for = f"waiting for {self._peers[0]} to bootstrap the cluster"
            return None
        members = [
            NodeInfo(n, nodes[peer].identity, peer, roles=nodes[peer].roles)
            for n, peer in enumerate(self._peers, 1)
        ]
        return BootstrapRecord(uuid.uuid4().hex[:22], members, uuid.uuid4().bytes)

    def _adopt(self, record: BootstrapRecord) -> None:
        members = record.members
        state = bootstrap_state(record.cluster_id, members, record.default_topic_uuid, RULES)
        self._save(record, bootstrap_rows(range(1, 1 + voters_wanted(len(members))), state))
        logger.info(
            "bootstrapped cluster %s, with the nodes %s", record.cluster_id, ", ".join(self._peers)
        )

    def _save(self, record: BootstrapRecord, rows: Writes) -> None:
        with self._writing():
            self._store.commit(rows | {_KEY: msgspec.msgpack.encode(record)})
        self.record = record
