from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tinylog_raft.coordinators.groups.assignors import ASSIGNORS, Subscriber
from tinylog_raft.protocol.groups import TopicPartition

SIZES = {"a": 1, "b": 3, "c": 7, "d": 7, "e": 20}
subscriptions = st.frozensets(st.sampled_from(sorted(SIZES)))
groups = st.lists(subscriptions, min_size=1, max_size=8)
quickly = settings(max_examples=60, deadline=None)


def assign(name, topics, previous=()):
    previous = [*previous, *[set()] * len(topics)]
    steps = ASSIGNORS[name](list(map(Subscriber, topics, previous)), SIZES)
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


@pytest.mark.parametrize("name", ASSIGNORS)
@quickly
@given(groups, groups)
def test_each_partition_goes_to_one_subscriber_and_a_second_run_moves_none(name, before, topics):
    targets = assign(name, topics, assign(name, before))
    wanted = [TopicPartition(t, n) for t in set().union(*topics) for n in range(SIZES[t])]
    assert Counter(place for target in targets for place in target) == Counter(wanted)
    assert all(p.topic in own for own, target in zip(topics, targets, strict=True) for p in target)
    assert assign(name, topics, targets) == targets


@quickly
@given(groups, groups)
def test_uniform_leaves_no_move_that_would_even_out_the_shares(before, topics):
    targets = assign("uniform", topics, assign("uniform", before))
    for giver in targets:
        for own, taker in zip(topics, targets, strict=True):
            assert len(giver) <= len(taker) + 1 or not any(p.topic in own for p in giver)


@quickly
@given(subscriptions, st.integers(1, 12))
def test_uniform_moves_only_what_a_newcomer_gets_or_a_leaver_had(topics, count):
    before = assign("uniform", [topics] * count)
    *kept, newcomer = assign("uniform", [topics] * (count + 1), before)
    assert all(map(set.issubset, kept, before))
    assert len(newcomer) == sum(map(len, before)) // (count + 1)
    assert all(map(set.issuperset, assign("uniform", [topics] * count, kept), kept))


def test_range_gives_a_member_the_same_run_of_each_topic():
    runs = [[0, 1, 2], [3, 4], [5, 6]]
    expected = [{(topic, index) for topic in "cd" for index in run} for run in runs]
    assert assign("range", [frozenset("cd")] * 3) == expected
