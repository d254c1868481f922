"""Computing the target assignment of a consumer-protocol group, a little at a time."""

from collections import Counter
from collections.abc import Collection, Generator

from tinylog_raft.coordinators.groups import assignors, patterns
from tinylog_raft.coordinators.groups.cluster import Cluster, Topics
from tinylog_raft.coordinators.groups.consumer_member import ConsumerMember
from tinylog_raft.protocol.groups import User


def assignor_of(members: Collection[ConsumerMember]) -> str:
    """The one that most members ask for."""
    votes = Counter(member.settings.assignor for member in members if member.settings.assignor)
    return max(sorted(votes), key=votes.__getitem__, default=assignors.DEFAULT)


def retarget(
    members: Collection[ConsumerMember],
    topics: Topics,
    matches: dict[str, patterns.Matches],
    cluster: Cluster,
) -> Generator[int, None, bool]:
    """Give the members new targets, all in the last step, and return whether any has changed.

    It yields its work as an assignor does, and brings the `matches` of each pattern up to date.
    Members that arrive meanwhile are left for the next run.
    """
    # A static member keeps its place in this order when it restarts, and so keeps its ranges.
    members = sorted(members, key=lambda member: member.settings.instance_id or member.id)
    assign = assignors.ASSIGNORS[assignor_of(members)]
    wanted = [(member.settings.topics, member.settings.pattern) for member in members]
    for pattern in matches.keys() - {pattern for _, pattern in wanted}:
        del matches[pattern]
    yield 20 + 2 * len(members)
    resolved: dict[tuple[tuple[str, ...], str, User | None], frozenset[str]] = {}
    distinct: dict[frozenset[str], frozenset[str]] = {}  # Equal sets share their memory.
    subscribers = []
    for member, (names, pattern) in zip(members, wanted, strict=True):
        if pattern and not (pattern in matches and matches[pattern].among is topics):
            matches[pattern] = yield from patterns.match(pattern, topics, matches.get(pattern))
        user = member.settings.user
        key = names, pattern, user
        if (found := resolved.get(key)) is None:
            found = frozenset(name for name in names if name in topics.sizes)
            found = found | matches[pattern].names if pattern else found
            yield (len(names) + len(found)) // 4
            if user:  # The member would neither read a hidden partition nor give it up.
                shown = []
                for name in sorted(found):
                    if cluster.shows_topic(user, name):
                        shown.append(name)
                    yield 4
                found = frozenset(shown)
            found = resolved[key] = distinct.setdefault(found, found)
        subscribers.append(assignors.Subscriber(found, member.target))
        yield 2 + len(names) // 16
    targets = yield from assign(subscribers, topics.sizes)
    has_changed = targets != [member.target for member in members]
    for member, target in zip(members, targets, strict=True):
        member.target = target
    return has_changed
