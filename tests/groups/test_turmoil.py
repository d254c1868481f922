"""Three members share 12 partitions while members come, die and freeze, and each node is killed."""

import itertools
import os
import signal
import sys
import threading
from pathlib import Path

import pytest
from confluent_kafka import Producer

from tests.groups.clients import ask, commit, commit_error, committed, describe, stable_members
from tests.programs import Program
from tinylog_raft.testing.waiting import wait_for

PARTITIONS = 12
FENCED = {"UNKNOWN_MEMBER_ID", "ILLEGAL_GENERATION", "_ASSIGNMENT_LOST"}


class Turmoil:
    def __init__(self, cluster, journal):
        self.cluster = cluster
        self.journal = journal
        self.python = Program(sys.executable)
        self.acknowledged = []
        self.highest_seen = dict.fromkeys(range(PARTITIONS), 0)
        self.is_over = threading.Event()
        self.writer = threading.Thread(target=self.write)
        self.writer.start()

    def write(self):
        producer = Producer({"bootstrap.servers": self.cluster.brokers, "enable.idempotence": True})

        def delivered(error, message):
            if not error:
                self.acknowledged.append((message.partition(), int(message.value())))

        for number in itertools.count():
            producer.produce("t", str(number), partition=number % PARTITIONS, callback=delivered)
            producer.poll(0)
            if self.is_over.wait(0.01):
                break
        producer.flush(60)

    def stop_writing(self):
        self.is_over.set()
        self.writer.join()

    def start_member(self):
        program = Path(__file__).with_name("member_program.py")
        with self.journal.open("ab") as journal:
            arguments = ("-P", program, self.cluster.brokers, "g", "t")
            return self.python.start(*arguments, stdout=journal, stderr=None)

    def said(self, word):
        lines = map(str.split, self.journal.read_text().split("\n")[:-1])
        return [words[1:] for words in lines if words[0] == word]

    def offsets(self):
        """Checks that none is below one that was acknowledged, or read, before it was asked for."""
        for partition, offset in (map(int, words) for words in self.said("committed")):
            self.highest_seen[partition] = max(self.highest_seen[partition], offset)
        found = dict.fromkeys(range(PARTITIONS), 0) | committed(self.cluster, "g")
        assert all(found[p] >= self.highest_seen[p] for p in found), (found, self.highest_seen)
        self.highest_seen = dict(found)
        return found

    def wait_for_progress(self):
        before = self.offsets()
        wait_for(lambda: all(at > before[p] for p, at in self.offsets().items()), "new commits")


@pytest.fixture
def turmoil(cluster, tmp_path):
    cluster.create_topic("t", partitions=PARTITIONS)
    turmoil = Turmoil(cluster, tmp_path / "journal")
    yield turmoil
    turmoil.stop_writing()
    turmoil.python.close()


@pytest.mark.long
def test_every_record_arrives_and_no_commit_goes_back(cluster, turmoil):
    members = [turmoil.start_member() for _ in range(3)]
    former = set()

    def replace_a_member():
        members.pop(0).kill()
        members.append(turmoil.start_member())

    def freeze_a_member():
        former.update(member.member_id for member in describe(cluster, "g").members)
        members[0].send_signal(signal.SIGUSR1)
        wait_for(lambda: is_frozen(members[0]), "the member to freeze")

    def thaw_it_once_it_is_stale():
        refusals = []
        # librdkafka may refuse the commit by itself, so the coordinator is asked as well.
        for stale in former.difference(stable_members(cluster, "g", 2)):
            request = commit("g", "t", {0: 0}, member_id=stale, generation_id_or_member_epoch=1)
            refusals.append(commit_error(ask(cluster, "g", request, commit_error)))
        assert set(refusals) == {25}
        members[0].send_signal(signal.SIGCONT)
        [[outcome]] = wait_for(lambda: turmoil.said("rewind"), "the stale commit")
        assert outcome in FENCED

    for turn, node in enumerate(cluster.nodes):
        stable_members(cluster, "g", 3)
        turmoil.wait_for_progress()
        if turn == 1:
            freeze_a_member()
        else:
            replace_a_member()
        node.kill()
        if turn == 1:
            stable_members(cluster, "g", 2)
        turmoil.wait_for_progress()
        if turn == 1:
            thaw_it_once_it_is_stale()
        node.start()
        cluster.wait_healthy()

    turmoil.stop_writing()
    ends = {p: cluster.partition("t", p)["high_watermark"] for p in range(PARTITIONS)}
    wait_for(lambda: turmoil.offsets() == ends, "the group to catch up")
    got = {int(value) for [value] in turmoil.said("got")}
    assert got == {value for _, value in turmoil.acknowledged} == set(range(len(got)))


def is_frozen(process):
    return os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOHANG) is not None
