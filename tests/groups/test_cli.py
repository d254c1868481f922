import signal
import subprocess

import pytest

from tests.groups.clients import ask, commit, commit_error, committed, coordinator, stable_members
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def run(tinylog, shared_cluster):
    tinylog.env["TINYLOG_BROKERS"] = shared_cluster.brokers
    return tinylog


def numbers(text):
    return sorted(map(int, text.split()))


def test_a_group_goes_on_after_the_last_record_printed(run, topic, group):
    first = run("consume", topic, "-g", group, "-n", 13).stdout
    assert len(numbers(first)) == 13
    described = run("group", "describe", group, "--json").json()
    assert (described["state"], described["lag"], described["members"]) == ("Empty", 27, [])
    assert {"name": group, "type": "classic", "state": "Empty", "members": 0, "lag": 27} in run(
        "group", "list", "--json"
    ).json()
    rest = run("consume", topic, "-g", group, "-e", "-o", "end").stdout
    assert numbers(first + rest) == list(range(40))


def test_a_new_group_starts_at_the_offset_given_and_skips_nothing_later(run, topic, group):
    assert run("consume", topic, "-g", group, "-e", "-o", "end").stdout == ""
    run("produce", topic, input="40\n")
    assert run("consume", topic, "-g", group, "-e", "-o", "end").stdout == "40\n"


def test_what_could_not_be_written_is_not_committed(run, shared_cluster, topic, group):
    with open("/dev/full", "wb") as full:
        assert run.start("consume", topic, "-g", group, stdout=full).wait(60) == 1
    assert committed(shared_cluster, group) == dict.fromkeys(range(4), 0)


def test_reset_and_delete(run, shared_cluster, topic, group):
    assert "--force" in run.fails("group", "reset", group, topic, "-o", "-2", returncode=2)
    assert "no group" in run.fails("group", "describe", group)
    assert "out of range" in run.fails("group", "reset", group, topic, "-o", 11, "--force")
    run("group", "reset", group, topic, "-o", "end", "--force")
    run("group", "reset", group, topic, "-o", "-2", "-p", 1, "--force")
    rows = [line.split() for line in run("group", "describe", group).stdout.splitlines()]
    assert [topic, "1", "8", "10", "2", "-"] in rows
    assert numbers(run("consume", topic, "-g", group, "-e").stdout) == [18, 19]

    ask(shared_cluster, group, commit(group, topic, {0: 99}), commit_error)
    assert "tinylog group reset" in run.fails("consume", topic, "-g", group, "-e")
    run("group", "delete", group, "--force")
    assert "no group" in run.fails("group", "delete", group, "--force")


def test_it_shares_a_topic_with_kcat(run, shared_cluster, topic, group, kcat):
    ours = run.start("consume", topic, "-g", group)
    assert numbers(b"".join(ours.stdout.readline() for _ in range(40))) == list(range(40))
    theirs = kcat.start("-b", shared_cluster.brokers, "-u", "-G", group, topic)
    stable_members(shared_cluster, group, 2)
    assert "has members" in run.fails("group", "reset", group, topic, "-o", 0, "--force")
    assert "has members" in run.fails("group", "delete", group, "--force")
    lines = "".join(f'{{"partition": {n}, "value": "{40 + n}"}}\n' for n in range(4))
    run("produce", topic, "--json", input=lines)
    printed = [member.stdout.readline() for member in (ours, ours, theirs, theirs)]
    assert numbers(b"".join(printed)) == [40, 41, 42, 43]
    ours.terminate()
    assert (ours.wait(60), ours.stdout.read(), ours.stderr.read()) == (143, b"", b"")
    assert sorted(committed(shared_cluster, group).values())[2:] == [11, 11]


def test_it_follows_through_the_death_of_its_coordinator(cluster, tinylog):
    tinylog.env["TINYLOG_BROKERS"] = cluster.brokers
    name = "\x1b[2Jé"
    assert tinylog("group", "list", "--json").json() == []
    member = tinylog.start("consume", "-g", name, stderr=subprocess.STDOUT)
    tinylog("produce", input="before\n")
    assert member.stdout.readline() == b"before\n"
    coordinator(cluster, name).kill()
    tinylog("produce", input="after\n")
    assert member.stdout.readline() == b"after\n"
    wait_for(lambda: committed(cluster, name) == {0: 2}, "a commit")
    assert "\\x1b[2Jé" in tinylog("group", "list").stdout
    member.send_signal(signal.SIGINT)
    assert (member.wait(60), member.stdout.read()) == (130, b"")
    assert tinylog("group", "describe", name, "--json").json()["members"] == []


def test_a_member_with_no_partition_stays_and_takes_over(run, shared_cluster, topic_name, group):
    shared_cluster.create_topic(topic_name)
    run("produce", topic_name, input="first\n")
    members = [run.start("consume", topic_name, "-g", group) for _ in range(2)]
    stable_members(shared_cluster, group, 2)
    assert [member.poll() for member in members] == [None, None]
    members[0].terminate()
    members[0].wait(60)
    run("produce", topic_name, input="second\n")
    assert b"second\n" in iter(members[1].stdout.readline, b"")


@pytest.mark.parametrize("flags", [("-g", ""), ("-g", "g", "-p", 0), ("-g", "\udcff")])
def test_bad_usage(tinylog, flags):
    assert "group" in tinylog.fails("consume", *flags, returncode=2)
