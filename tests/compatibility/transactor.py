"""A transactional producer that sends bare requests, and gives each answer as a line of text."""

import copy
from collections import Counter

from kafka.protocol import admin, consumer, producer
from kafka.record.default_records import DefaultRecordBatchBuilder

from tests.compatibility.broker import said
from tests.kafka import wire
from tests.kafka.wire import build
from tinylog_raft.testing.waiting import wait_for

# The coordinator is being created or loaded, or is still writing markers.
PASSING = {said(code) for code in (14, 15, 16, 51)}
OLDER = {"produce": 11, "end": 4, "offsets": 4}
V2 = {"produce": 12, "end": 5, "offsets": 5}


def patiently(ask):
    return wait_for(lambda: (answer := ask()) not in PASSING and answer, "a final answer")


class Transactor:
    def __init__(self, b, name, is_v2=False):
        self.b, self.name, self.is_v2 = b, name, is_v2
        self.versions = V2 if is_v2 else OLDER
        self.id = self.epoch = -1
        self.sequences = Counter()

    def but(self, **changes):
        """A copy that keeps its present id and epoch, or has those given."""
        other = copy.copy(self)
        vars(other).update(sequences=self.sequences.copy(), **changes)
        return other

    def _identity(self, prefix=""):
        fields = {
            "transactional_id": self.name,
            "producer_id": self.id,
            "producer_epoch": self.epoch,
        }
        return {prefix + name: value for name, value in fields.items()}

    def _become(self, answer):
        if not answer.error_code:
            self.id, self.epoch = answer.producer_id, answer.producer_epoch
            self.sequences.clear()
        return said(answer.error_code, "epoch", answer.producer_epoch)

    def init(self, timeout_ms=60_000, version=5):
        patiently(lambda: said(self.b.coordinator(self.name or "any", key_type=1).error_code))
        fields = self._identity() | {"transaction_timeout_ms": timeout_ms}
        request = build(producer.InitProducerIdRequest, version, **fields)
        return patiently(lambda: self._become(self.b.ask(request)))

    def add(self, topic, partitions=(0,), version=3):
        fields = self._identity("v3_and_below_")
        fields["v3_and_below_topics"] = [{"name": topic, "partitions": list(partitions)}]

        def ask():
            response = self.b.ask(build(producer.AddPartitionsToTxnRequest, version, **fields))
            [found] = response.results_by_topic_v3_and_below
            codes = {p.partition_index: p.partition_error_code for p in found.results_by_partition}
            return " ".join(dict.fromkeys(said(codes[index]) for index in partitions))

        return patiently(ask)

    def request(
        self, topic, value=b"v", partition=0, is_transactional=True, timestamp=None, **options
    ):
        sequence = self.sequences[topic, partition]
        builder = DefaultRecordBatchBuilder(
            2, 0, is_transactional, self.id, self.epoch, sequence, 1 << 30
        )
        builder.append(0, timestamp, None, value, [])
        options = {"version": self.versions["produce"], "partition": partition} | options
        request = wire.produce(topic, bytes(builder.build()), **options)
        request.transactional_id = self.name
        return request

    def send(self, topic, value=b"v", partition=0, **options):
        response = self.b.ask(self.request(topic, value, partition, **options))
        [outcome] = response.responses[0].partition_responses
        self.sequences[topic, partition] += not outcome.error_code
        return said(outcome.error_code, outcome.base_offset)

    def write(self, topic, value=b"v", partition=0):
        """Add the partition first, if the protocol needs that."""
        added = "OK" if self.is_v2 else self.add(topic, [partition])
        return self.send(topic, value, partition) if added == "OK" else added

    def add_offsets(self, group, version=4):
        fields = self._identity() | {"group_id": group}
        request = build(producer.AddOffsetsToTxnRequest, version, **fields)
        return patiently(lambda: said(self.b.ask(request).error_code))

    def send_offset(self, group, topic, offset, version=None, partitions=(0,), note="", **member):
        entry = {"committed_offset": offset, "committed_metadata": note}
        entries = [entry | {"partition_index": index} for index in partitions]
        topics = [wire.named(topic, "name") | {"partitions": entries}]
        fields = self._identity() | member | {"group_id": group, "topics": topics}
        version = self.versions["offsets"] if version is None else version
        request = wire.build_own("TxnOffsetCommit", version, **fields)
        return patiently(lambda: said(self.b.ask(request).topics[0].partitions[0].error_code))

    def write_offset(self, group, *arguments, **options):
        added = "OK" if self.is_v2 else self.add_offsets(group)
        return self.send_offset(group, *arguments, **options) if added == "OK" else added

    def end(self, is_commit, version=None):
        """It returns once the markers are written."""
        version = self.versions["end"] if version is None else version
        request = build(producer.EndTxnRequest, version, **self._identity(), committed=is_commit)

        def ask():
            answer = self.b.ask(request)
            return self._become(answer) if version >= 5 else said(answer.error_code)

        answer = patiently(ask)
        wait_for(lambda: "Prepare" not in self.describe(), "the markers")
        return answer

    def commit(self, version=None):
        return self.end(True, version)

    def abort(self, version=None):
        return self.end(False, version)

    def describe(self):
        request = build(admin.DescribeTransactionsRequest, 0, transactional_ids=[self.name])
        [found] = self.b.ask(request).transaction_states
        return said(
            found.error_code,
            found.transaction_state,
            f"epoch {found.producer_epoch}",
            f"timeout {found.transaction_timeout_ms}",
            "started" if found.transaction_start_time_ms > 0 else "not started",
            sorted((each.topic, sorted(each.partitions)) for each in found.topics),
        )


def read_committed(b, topic, offset=0):
    """The ends, each batch as its offset and what it is, and the first offsets of the aborts."""
    found = b.read(topic, offset, max_wait_ms=0, isolation_level=1)
    batches = wire.batches_in(found) if found.records else []
    aborts = [each.first_offset for each in found.aborted_transactions or ()]
    ends = found.last_stable_offset, found.high_watermark
    return said(found.error_code, ends, [*map(_kind_of, batches)], aborts)


def _kind_of(batch):
    if not batch.is_control_batch:
        return f"{batch.base_offset} data"
    [record] = batch
    ending = "commit" if record.commit else "abort"
    return f"{batch.base_offset} {ending} in epoch {batch.producer_epoch}"


def stable_offset(b, topic, timestamp=-1):
    request = wire.list_offsets(topic, timestamp, version=7)
    request.isolation_level = 1
    [found] = b.ask(request).topics[0].partitions
    return said(found.error_code, found.offset)


def stable_commit(b, group, topic):
    topics = [{"name": topic, "partition_indexes": [0]}]
    fields = {"group_id": group, "topics": topics, "require_stable": True}
    response = b.ask(build(consumer.OffsetFetchRequest, 7, **fields))
    [found] = response.topics[0].partitions
    return said(response.error_code or found.error_code, found.committed_offset)


def producers(b, topic, partition=0):
    topics = [{"name": topic, "partition_indexes": [partition]}]
    [found] = b.ask(build(admin.DescribeProducersRequest, 0, topics=topics)).topics[0].partitions
    return said(
        found.error_code,
        sorted(
            (each.producer_epoch, each.last_sequence, each.current_txn_start_offset)
            for each in found.active_producers
        ),
    )


def listed(b, version=2, **filters):
    def ask():
        response = b.ask(build(admin.ListTransactionsRequest, version, **filters))
        found = [(t.transactional_id, t.transaction_state) for t in response.transaction_states]
        return said(response.error_code, sorted(found), response.unknown_state_filters)

    return patiently(ask)
