"""The entries of the metadata log.

They are stored, so a tag never changes, and fields may only be added at the end.
"""

from collections.abc import Callable
from typing import Any, get_args

import msgspec

from tinylog_raft.metadata.settings import FIELDS_OF_PROTOCOL_3, Settings, Texts
from tinylog_raft.metadata.state import NodeId, NodeRole, Nodes, Topic
from tinylog_raft.security.acls import Acl
from tinylog_raft.security.roles import UserRole


class _Tagged(msgspec.Struct, frozen=True, array_like=True):
    pass


class CreateTopic(_Tagged, frozen=True, tag="CreateTopic"):
    name: str
    uuid: bytes
    settings: Settings


class AlterTopic(_Tagged, frozen=True, tag="AlterTopic"):
    name: str
    uuid: bytes
    fields: dict[str, Any]


class DeleteTopic(_Tagged, frozen=True, tag="DeleteTopic"):
    name: str
    uuid: bytes


class DeleteKeepingEpoch(DeleteTopic, frozen=True, tag="DeleteKeepingEpoch"):
    """Delete a topic, and have the next one of its name go on from its highest leader epoch."""


class ChangeIsr(_Tagged, frozen=True, tag="ChangeIsr"):
    partition_id: int
    version: int
    isr: Nodes
    joining: tuple[tuple[NodeId, int], ...]  # Each with the incarnation that caught up.


class Suspect(_Tagged, frozen=True, tag="Suspect"):
    """This replica may have lost records that it acknowledged."""

    partition_id: int
    node: NodeId


class Resign(_Tagged, frozen=True, tag="Resign"):
    partition_id: int
    epoch: int


class Appoint(_Tagged, frozen=True, tag="Appoint"):
    """Makes a replica the leader, after the log ends of the fenced replicas were compared."""

    partition_id: int
    version: int
    node: NodeId
    incarnation: int
    forced_at: int | None = None  # Its log end, if it may lack committed records.


class Trim(_Tagged, frozen=True, tag="Trim"):
    """Delete the records before `offset`, which the partition's leader knew to be committed."""

    partition_id: int
    offset: int
    epoch: int | None = None  # After a later forced election, the offset is another record.
    version: int | None = None  # Retention gives it, since the settings may have changed.


class Stop(_Tagged, frozen=True, tag="Stop"):
    node: NodeId


class MarkDown(_Tagged, frozen=True, tag="MarkDown"):
    node: NodeId
    incarnation: int


class MarkUp(_Tagged, frozen=True, tag="MarkUp"):
    node: NodeId
    incarnation: int


class Reshape(AlterTopic, frozen=True, tag="Reshape"):
    """An alteration that may also change the number of replicas."""


class Join(_Tagged, frozen=True, tag="Join"):
    identity: str
    address: str
    roles: tuple[NodeRole, ...]
    rack: str


class Describe(_Tagged, frozen=True, tag="Describe"):
    node: NodeId
    rack: str
    external: str


class Leave(_Tagged, frozen=True, tag="Leave"):
    node: NodeId
    accept_loss: bool


class Forget(_Tagged, frozen=True, tag="Forget"):
    """Removes a leaving node. The controller has already made sure that it is not a voter."""

    node: NodeId


class Move(_Tagged, frozen=True, tag="Move"):
    """Begins a move. With no new set of nodes, it only reorders them, or calls a move off."""

    partition_id: int
    version: int
    target: Nodes


class Admit(_Tagged, frozen=True, tag="Admit"):
    """The leader saw the learners catch up."""

    partition_id: int
    version: int


class FinishMove(_Tagged, frozen=True, tag="FinishMove"):
    """The leader saw that the target alone holds all that is committed."""

    partition_id: int
    version: int


class StartOver(_Tagged, frozen=True, tag="StartOver"):
    """Leaves a partition with one replica.

    That is its leader if lost nodes block a move, or an empty one if every replica was lost.
    """

    partition_id: int
    version: int
    node: NodeId


class Balanced(_Tagged, frozen=True, tag="Balanced"):
    over: tuple[tuple[NodeId, str], ...]  # What `ClusterState.usable` was.


class CreateConfigured(CreateTopic, frozen=True, tag="CreateConfigured"):
    """A creation with settings that an older node would ignore."""

    texts: Texts


class Configure(Reshape, frozen=True, tag="Configure"):
    """An alteration with settings that an older node does not know."""

    texts: dict[str, str | None]


class ConfigureCluster(_Tagged, frozen=True, tag="ConfigureCluster"):
    fields: dict[str, Any]
    texts: dict[str, str | None]


class CreateAssigned(CreateConfigured, frozen=True, tag="CreateAssigned"):
    """A creation with the replicas of each partition."""

    chosen: tuple[Nodes, ...]


class AddAssigned(AlterTopic, frozen=True, tag="AddAssigned"):
    """An alteration that adds partitions, with the replicas of each."""

    chosen: tuple[Nodes, ...]


class Reassign(_Tagged, frozen=True, tag="Reassign"):
    """Asks for a partition to have these replicas. None cancels its reassignment."""

    partition_id: int
    target: Nodes | None


class ChangeAcls(_Tagged, frozen=True, tag="ChangeAcls"):
    add: tuple[Acl, ...]
    remove: tuple[Acl, ...]


class ChangeUser(_Tagged, frozen=True, tag="ChangeUser"):
    """Creates or changes a user. A user that is left with no verifier is removed."""

    name: str
    role: UserRole | None  # None keeps the role, and makes a new user restricted.
    verifiers: dict[str, str | None]  # By SCRAM mechanism. None deletes one.
    exists: bool | None  # Unless this is None, it must be true of the user.
    is_by_admin: bool


AccessCommand = ChangeAcls | ChangeUser
MemberCommand = Join | Describe | Leave | Forget | Balanced
MoveCommand = Move | Admit | FinishMove | StartOver
_Protocol1 = (
    CreateTopic
    | AlterTopic
    | DeleteTopic
    | ChangeIsr
    | Suspect
    | Resign
    | Appoint
    | Trim
    | Stop
    | MarkDown
    | MarkUp
)
_Protocol2 = Reshape | MemberCommand | MoveCommand
_Protocol3 = (
    CreateConfigured
    | Configure
    | ConfigureCluster
    | CreateAssigned
    | AddAssigned
    | Reassign
    | DeleteKeepingEpoch
    | AccessCommand
)
Command = _Protocol1 | _Protocol2 | _Protocol3

# A new command goes into a new protocol's union, since no released node can read it.
PROTOCOLS = {
    kind: protocol
    for protocol, union in enumerate((_Protocol1, _Protocol2, _Protocol3), 1)
    for kind in get_args(union)
}


# It changes nothing but `ClusterState.protocol`. It must be a command of the newest protocol.
FINALIZE_PROTOCOL = ConfigureCluster({}, {})


def protocol_of(command: Command) -> int:
    """The protocol that a node must speak to read this command. `core.versions` enforces it."""
    return PROTOCOLS[type(command)]


def creation(name: str, uuid: bytes, settings: Settings, texts: Texts) -> CreateTopic:
    """Return the oldest kind of command with which every node creates the same topic."""
    if texts or _is_beyond_protocol_2(msgspec.structs.asdict(settings), Settings()):
        return CreateConfigured(name, uuid, settings, texts)
    return CreateTopic(name, uuid, settings)


def alteration(topic: Topic, fields: dict[str, Any], texts: dict[str, str | None]) -> AlterTopic:
    """Return the oldest kind of command with which every node makes the same change."""
    changes_texts = any(text != topic.texts.get(name) for name, text in texts.items())
    if changes_texts or _is_beyond_protocol_2(fields, topic.settings):
        return Configure(topic.name, topic.uuid, fields, texts)
    fields = {name: value for name, value in fields.items() if name not in FIELDS_OF_PROTOCOL_3}
    keeps_replicas = fields.get("replicas", topic.settings.replicas) == topic.settings.replicas
    return (AlterTopic if keeps_replicas else Reshape)(topic.name, topic.uuid, fields)


def _is_beyond_protocol_2(fields: dict[str, Any], before: Settings) -> bool:
    return fields.get("cleanup") == "none" or any(
        fields[name] != getattr(before, name) for name in FIELDS_OF_PROTOCOL_3 if name in fields
    )


class Register(_Tagged, frozen=True, tag="Register"):
    """Registers a start of a node. Each of its replicas that is not `trusted` becomes suspect."""

    node: NodeId
    previous_incarnation: int
    start: int
    address: str
    trusted: list[int]


class Request(_Tagged, frozen=True, tag="Request"):
    """Commands from one incarnation. However often it is sent, it is applied once."""

    node: NodeId
    incarnation: int
    number: int
    commands: list[Command]


class Decision(_Tagged, frozen=True, tag="Decision"):
    """Commands from the controller."""

    commands: list[Command]


Entry = Register | Request | Decision

encode = msgspec.msgpack.Encoder().encode
decode_entry: Callable[[bytes], Entry] = msgspec.msgpack.Decoder(Entry).decode

_ENTRY_BYTES = 50_000  # Well under what Raft takes.


def first_entry_of(commands: list[Command]) -> list[Command]:
    """As many of the commands as fit in one entry."""
    size = 0
    for count, command in enumerate(commands):
        size += len(encode(command))
        if size > _ENTRY_BYTES:
            return commands[:count]
    return commands[:]
