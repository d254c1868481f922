"""Chooses the members that vote in the metadata Raft. The set changes by one node at a time."""

from collections.abc import Callable, Collection

from tinylog_raft.metadata.state import ClusterState, NodeId


def voters_wanted(members: int) -> int:
    """Return how many members should vote: an odd number, and at most five.

    An even number of voters survives no more failures than one voter fewer.
    """
    return min(members - 1 + members % 2, 5)


def next_voters(
    state: ClusterState,
    voters: frozenset[NodeId],
    controller: NodeId,
    long_dead: Collection[NodeId],
    is_caught_up: Callable[[NodeId], bool],
) -> frozenset[NodeId]:
    """Return the voter set after the next change, or the same set if none is needed."""
    staying = {member.id: member.rack for member in state.staying}
    candidates = [n for n in staying if n not in voters and state.is_up(n) and is_caught_up(n)]
    keepers = {n for n in voters if n in staying and not (candidates and n in long_dead)}
    unwanted = sorted(voters - keepers)

    def crowding(node: NodeId) -> int:
        return sum(staying[other] == staying[node] for other in keepers if other != node)

    # Remove dead voters first. Adding a voter beside a dead one would raise the quorum, and leave
    # no voter to spare.
    if dead := [node for node in unwanted if not state.is_up(node) and node != controller]:
        return voters - {dead[0]}
    wanted = voters_wanted(len(staying))
    if candidates and len(keepers) < min(wanted, voters_wanted(len(keepers) + len(candidates))):
        return voters | {min(candidates, key=crowding)}
    if unwanted and keepers:
        return voters - {min(unwanted, key=lambda node: node == controller)}
    if len(keepers) > wanted:
        others = sorted(keepers - {controller})
        return voters - {
            max(others, key=lambda node: (not state.is_up(node), crowding(node), node))
        }
    # Spread the voters over the racks, or the loss of one rack could take a majority. The next
    # change removes a voter from the rack that has most.
    if candidates and len(keepers) == wanted and all(map(state.is_up, keepers)):
        best = min(candidates, key=crowding)
        if crowding(best) < max(map(crowding, keepers)):
            return voters | {best}
    return voters
