"""The aborted transactions of a sealed segment that a start makes the last one."""

from tests.storage.test_aborted import committed_values, new_replica, transact, twin_of


def test_a_start_that_sets_segments_aside_and_rereads_a_hole_keeps_the_aborts():
    replica = new_replica()
    transact(replica, 0, b"aborted", is_commit=False)
    transact(replica, 1, b"committed", is_commit=True)
    twin = twin_of(replica)
    for value in b"lost", b"set aside":
        replica.log.roll()
        replica.append(value)
    replica.sync()
    first, second, _ = replica.paths()
    replica.overwrite(first, replica.content(first).index(b"committed"), b"?")
    replica.scrub()
    replica.mend_from(twin)  # Its checkpoint goes on listing the hole.
    replica.sync()
    for suffix in ".log", ".state", ".index":
        replica.disk.remove(second.removesuffix(".log") + suffix)
    replica.start()
    assert committed_values(replica) == [b"committed"]
