import pytest

from tinylog_raft.testing.history import Acknowledged, Failed, History, HistoryWriter
from tinylog_raft.testing.one_try import OneTryProducer
from tinylog_raft.testing.waiting import wait_for


@pytest.mark.long
def test_a_write_to_a_former_leader_is_refused_and_not_sent_again(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("tinylog_raft.testing.one_try.REFRESH_S", 3600)
    cluster.wait_settled()
    preferred = cluster.leader()
    preferred.stop()
    cluster.leader()
    wait_for(lambda: cluster.partition("log")["high_watermark"] == 0, "the new leader")

    with HistoryWriter(tmp_path / "history") as history:
        producer = OneTryProducer("one-try", "log", cluster.addresses, history)

        def write():
            producer.send(0)
            wait_for(lambda: producer.poll() or not producer.unanswered, "an answer")

        write()
        preferred.start()
        cluster.wait_settled()
        write()

    first, second = (
        e for e in History(tmp_path / "history") if isinstance(e, Acknowledged | Failed)
    )
    assert (first.record, first.offset) == (0, 0)
    assert (second.error, second.definite) == ("NOT_LEADER_OR_FOLLOWER", True)
    assert cluster.partition("log")["high_watermark"] == 1
