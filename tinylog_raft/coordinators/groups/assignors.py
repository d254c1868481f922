"""The assignors of the consumer protocol, which share out partitions among the members.

Each is a generator, so that a large assignment can be spread over many steps of the node. It yields
the work that it has done, in units of about half a microsecond, and returns each member's target.
"""

import heapq
from collections.abc import Callable, Generator, Mapping, Sequence, Set
from typing import NamedTuple

from tinylog_raft.protocol.groups import TopicPartition

DEFAULT = "uniform"
_ROUNDS_MAX = 10


class Subscriber(NamedTuple):
    topics: frozenset[str]  # They all exist.
    previous: Set[TopicPartition]


Targets = list[set[TopicPartition]]
Steps = Generator[int, None, Targets]


class _Pool(NamedTuple):
    """Topics that have the same subscribers."""

    members: list[int]
    topics: list[str]


def assign_ranges(members: Sequence[Subscriber], sizes: Mapping[str, int]) -> Steps:
    """Give each member a run of each topic's partitions. Topics of one size are split alike."""
    targets: Targets = [set() for _ in members]
    for pool in (yield from _pools(members)):
        for topic in pool.topics:
            share, extra = divmod(sizes[topic], len(pool.members))
            for rank, member in enumerate(pool.members[: sizes[topic]]):
                start, count = rank * share + min(rank, extra), share + (rank < extra)
                targets[member].update(TopicPartition(topic, start + n) for n in range(count))
                yield 2 + count
    return targets


def assign_uniformly(members: Sequence[Subscriber], sizes: Mapping[str, int]) -> Steps:
    """Even out the members' numbers of partitions, and move as few as that takes."""
    pools = yield from _pools(members)
    owners: dict[TopicPartition, int] = {}
    for number, member in enumerate(members):
        owners.update((place, number) for place in member.previous if place.topic in member.topics)
        yield 1 + len(member.previous)
    loads = [0] * len(members)
    shares: list[dict[int, list[TopicPartition]]] = [{} for _ in pools]  # By pool and member.
    unowned: list[list[TopicPartition]] = [[] for _ in pools]
    for pool, share, free in zip(pools, shares, unowned, strict=True):
        # This order spreads each topic over the members.
        for index, topic in sorted((n, t) for t in pool.topics for n in range(sizes[t])):
            if (owner := owners.get(place := TopicPartition(topic, index))) is None:
                free.append(place)
            else:
                share.setdefault(owner, []).append(place)
                loads[owner] += 1
            yield 3
    # A move in one pool can unbalance another that has some of the same members.
    for _ in range(_ROUNDS_MAX):
        before = loads.copy()
        for pool, share, free in zip(pools, shares, unowned, strict=True):
            yield from _balance(pool.members, share, free, loads)
        if loads == before:
            break
    targets: Targets = [set() for _ in members]
    for share in shares:
        for number, places in share.items():
            targets[number].update(places)
            yield 1 + len(places) // 4
    return targets


def _balance(
    members: list[int],
    share: dict[int, list[TopicPartition]],
    free: list[TopicPartition],
    loads: list[int],
) -> Generator[int, None, None]:
    """Give the least loaded member a free partition, or else one from the most loaded member."""
    takers = sorted((loads[member], member) for member in members)
    givers = sorted((-loads[member], member) for member, places in share.items() if places)
    yield len(members)
    while True:
        least, taker = takers[0]
        if free:
            place = free.pop()
        elif givers and loads[giver := givers[0][1]] > least + 1:
            place = share[giver].pop()
            loads[giver] -= 1
            heapq.heappop(givers)
            if share[giver]:
                heapq.heappush(givers, (-loads[giver], giver))
        else:
            return
        share.setdefault(taker, []).append(place)
        loads[taker] += 1
        heapq.heapreplace(takers, (loads[taker], taker))
        yield 3


def _pools(members: Sequence[Subscriber]) -> Generator[int, None, list[_Pool]]:
    """Those with the fewest members come first, since their partitions have the least choice."""
    alike: dict[frozenset[str], list[int]] = {}
    for number, member in enumerate(members):
        alike.setdefault(member.topics, []).append(number)
        yield 1
    readers: dict[str, list[int]] = {}  # For each topic, its places in `alike`.
    for kind, topics in enumerate(alike):
        for topic in topics:
            readers.setdefault(topic, []).append(kind)
        yield len(topics)
    numbers = list(alike.values())
    pools: dict[tuple[int, ...], _Pool] = {}
    for topic in sorted(readers):
        if (kinds := tuple(readers[topic])) not in pools:
            pools[kinds] = _Pool(sorted(n for kind in kinds for n in numbers[kind]), [])
            yield len(pools[kinds].members)
        pools[kinds].topics.append(topic)
        yield 1 + len(kinds) // 16
    return sorted(pools.values(), key=lambda pool: len(pool.members))


ASSIGNORS: dict[str, Callable[[Sequence[Subscriber], Mapping[str, int]], Steps]] = {
    "uniform": assign_uniformly,
    "range": assign_ranges,
}
