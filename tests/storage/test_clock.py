"""What the clock by which records age does at a start."""

import time

import pytest

from tests.storage.replica import Replica
from tinylog_raft.node import machine_time
from tinylog_raft.storage.clock import SAVE_EVERY_MS

DAY_MS = 86_400_000


def let_pass(replica, ms, date_step_ms=0, **changes):
    then = replica.machine_time
    now = then._replace(uptime_ms=then.uptime_ms + ms, date_ms=then.date_ms + ms + date_step_ms)
    replica.machine_time = now._replace(**changes)


def write_segment(replica, written_at=None):
    replica.append(b"record")
    replica.log.set_time(written_at or replica.store.clock.now_ms())
    replica.log.roll()
    replica.sync()


def ages_in_days(replica):
    log = replica.log
    log.set_time(replica.store.clock.now_ms())
    return [log.age_ms(segment) // DAY_MS for segment in log.segments if segment.size]


@pytest.mark.parametrize(
    ("changes", "days"),
    [
        ({}, 2),
        ({"date_step_ms": 900 * DAY_MS}, 2),
        ({"date_step_ms": -900 * DAY_MS}, 0),
        ({"uptime_ms": 900 * DAY_MS}, 2),
        ({"boot": "second boot"}, 0),
    ],
)
def test_downtime_counts_as_far_as_the_uptime_and_the_date_both_show_it(changes, days):
    replica = Replica()
    write_segment(replica)
    let_pass(replica, DAY_MS)
    replica.stop()
    let_pass(replica, 2 * DAY_MS, **changes)
    replica.start()
    assert ages_in_days(replica) == [1 + days]


def test_downtime_does_not_count_on_a_system_that_does_not_name_its_boots():
    replica = Replica()
    let_pass(replica, 0, boot="")
    write_segment(replica)
    replica.stop()
    let_pass(replica, DAY_MS)
    replica.start()
    assert ages_in_days(replica) == [0]


def test_after_a_crash_only_records_past_the_checkpoint_make_a_segment_young_again():
    replica = Replica()
    replica.append(b"old")
    replica.log.set_time(replica.store.clock.now_ms())
    replica.checkpoint()
    let_pass(replica, DAY_MS)
    replica.log.begin_epoch(replica.log.end.epoch + 1)
    replica.start()
    assert ages_in_days(replica) == [1]
    replica.append(b"new")
    replica.start()
    assert ages_in_days(replica) == [0]


def test_a_power_loss_sets_the_clock_back_only_to_its_last_periodic_save():
    replica = Replica()
    write_segment(replica)
    let_pass(replica, DAY_MS)
    replica.store.clock.save_if_due()
    saved_ms = replica.store.clock.now_ms()
    let_pass(replica, SAVE_EVERY_MS - 1)
    replica.store.clock.save_if_due()
    replica.lose_power(survival=1.0)
    let_pass(replica, DAY_MS, boot="second boot")
    replica.start()
    assert replica.store.clock.now_ms() == saved_ms


@pytest.mark.parametrize(
    ("stored_days", "date_step_days", "ages"),
    [
        ([-5, -2], 0, [3, 0]),
        ([-5, -2], 900, [3, 0]),
        ([-5, -2], -900, [0, 0]),
        ([-5, 900], 0, [5, 0]),
    ],
)
def test_without_a_saved_clock_no_single_wrong_date_ages_a_record(
    stored_days, date_step_days, ages
):
    """Earlier releases stored dates, and had no clock file."""
    replica = Replica()
    for days in stored_days:
        write_segment(replica, replica.machine_time.date_ms + days * DAY_MS)
    replica.stop()
    replica.disk.remove("/data/clock")
    let_pass(replica, 0, date_step_days * DAY_MS)
    replica.start()
    assert ages_in_days(replica) == ages
    let_pass(replica, DAY_MS)
    replica.stop()
    replica.start()
    assert ages_in_days(replica) == [age + 1 for age in ages]


def test_the_real_machine_gives_its_uptime_and_date_in_milliseconds():
    before = time.monotonic(), time.time()
    reading = machine_time.read()
    assert before[0] * 1000 - 1 <= reading.uptime_ms <= time.monotonic() * 1000
    assert before[1] * 1000 - 1 <= reading.date_ms <= time.time() * 1000
    assert reading.boot == machine_time.read().boot
