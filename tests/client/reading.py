import time

from tinylog_raft import NewRecord


def fill(log, topic, numbers, partitions=1):
    log.append_many(topic, [NewRecord(str(n), partition=n % partitions) for n in numbers])


def numbers(records):
    return [int(record.value) for record in records]


def take(subscription, count):
    records, deadline = [], time.monotonic() + 90
    while len(records) < count:
        assert time.monotonic() < deadline, f"only {records} came"
        records += subscription.poll(count - len(records))
    return records


def state(log, group):
    described = log.describe_group(group)
    return described["state"], described["members"]
