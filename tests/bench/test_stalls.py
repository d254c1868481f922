import pytest

from tinylog_bench.stalls.measure import Step
from tinylog_bench.stalls.operations import Operations
from tinylog_bench.steady import OVER
from tinylog_raft.testing.waiting import wait_for


@pytest.mark.long
@pytest.mark.parametrize("commit", ["isr", "majority"])
def test_a_quick_run_finishes_every_operation(tinylog, commit):
    output = tinylog("bench", "stalls", "--quick", "--commit", commit, timeout=170).stdout
    rows = [line.split() for line in output.splitlines()[1:]]
    operations = ["create", "subscribe", "SIGTERM", "restart", "SIGKILL", "restart", "delete"]
    assert [row[:2] for row in rows] == [[commit, operation] for operation in operations]
    assert {row[-1] for row in rows} <= {"met", "missed"}


@pytest.mark.long
def test_a_running_node_that_is_marked_down_is_named(cluster):
    operations = Operations(cluster, topic=None, clients=None, commit="isr")
    operations.begin(60)
    node = next(node for node in cluster.nodes if node is not cluster.controller())
    node.pause()
    wait_for(lambda: node.name in operations.wrongly_marked_down(), "the node to be named")
    node.kill()
    assert node.name not in operations.wrongly_marked_down()


@pytest.mark.parametrize(
    ("took_s", "stall_s", "shown"),
    [
        (5.0, 2.0, ["5.00", "2.00", "none", "met"]),
        (5.0, 2.01, ["5.00", "2.01", "none", "missed"]),
        (5.0, OVER, ["5.00", "over 90", "none", "missed"]),
        (90.2, 1.0, ["over 90", "1.00", "none", "unfinished"]),
        (None, 1.0, ["failed", "1.00", "none", "unfinished"]),
    ],
)
def test_the_target_is_met_only_by_an_operation_that_finished(took_s, stall_s, shown):
    assert Step("isr", "create", took_s, stall_s, []).row()[2:] == shown
