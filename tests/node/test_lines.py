import logging

from tinylog_raft.node.lines import LineFormatter
from tinylog_raft.testing.waiting import wait_for

FORGERY = "\n2030-01-01 00:00:00.000 ERROR   forged"


def formatted(text, error=None):
    failure = error and (type(error), error, None)
    record = logging.LogRecord("tinylog_raft", logging.INFO, "", 0, "got %s", (text,), failure)
    return LineFormatter().format(record)


def test_an_event_is_one_printable_line():
    assert formatted("é\r\n\x1b[2J\u2028\udcff").endswith(r"INFO    got é\r\n\x1b[2J\u2028\udcff")


def test_a_traceback_cannot_pass_for_an_event():
    _, *rest = formatted("x", ValueError(FORGERY)).splitlines()
    assert rest == ["    ValueError: ", "    " + FORGERY[1:]]


def test_a_path_cannot_forge_a_line_in_a_nodes_log(make_cluster):
    cluster = make_cluster(size=1, start=False, settings={"runtime_dir": "/proc/" + FORGERY})
    cluster.start()
    log = wait_for(lambda: "ready" in (log := cluster.nodes[0].log()) and log, "the start")
    assert "forged" in log
    assert FORGERY not in log
