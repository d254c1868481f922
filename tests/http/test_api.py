import errno
import json
import socket
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.http.calls import send
from tests.kafka.wire import Connection
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.security.credentials import NO_CREDENTIALS
from tinylog_raft.util.address import split_address

BROWSER = {"Accept-Language": "en"}


@pytest.fixture
def call(shared_cluster):
    def call(method, path, body=None, node=0, **headers):
        connection = HTTPConnection(*split_address(shared_cluster.addresses[node]), timeout=60)
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        connection.request(method, path, content, headers)
        response = call.response = connection.getresponse()
        assert response.headers["Content-Type"] == "application/json"
        answer = json.load(response)
        connection.close()
        return response.status, answer

    return call


def test_status(shared_cluster, call):
    status, answer = call("GET", "/v1/status")
    assert (status, answer["healthy"], answer["problems"]) == (200, True, [])
    assert answer["controller"] in (1, 2, 3)
    assert answer["nodes"] == [
        {
            "id": number,
            "address": address,
            "state": "up",
            "voter": True,
            "roles": ["logs", "groups"],
            "rack": None,
            "leaving": False,
        }
        for number, address in enumerate(shared_cluster.addresses, 1)
    ]


def test_a_change_at_one_node_shows_at_the_next(call, topic_name):
    path = f"/v1/topics/{topic_name}"
    status, made = call("POST", "/v1/topics", {"name": topic_name, "partitions": 2, "replicas": 2})
    assert (status, [len(p["replicas"]) for p in made["partitions"]]) == (201, [2, 2])
    listed = {"name": topic_name, "partitions": 2, "replicas": 2, "commit": "isr"}
    assert listed in call("GET", "/v1/topics", node=1)[1]["topics"]
    assert call("PATCH", path, {"config": {"replica_lag": "5s"}}, node=1)[0] == 200
    assert call("GET", path, node=2)[1]["config"]["replica_lag"] == "5s"
    assert call("GET", f"{path}/recovery") == (200, {"steps": []})
    assert call("DELETE", path, node=2) == (200, {})
    assert call("GET", path)[0] == 404


@pytest.mark.parametrize(
    ("body", "code", "reason"),
    [
        ({"name": ".."}, "invalid_topic", "not a topic name"),
        ({"name": "../escape"}, "invalid_topic", "not a topic name"),
        ({"name": "a\n"}, "invalid_topic", r"'a\n' is not"),
        ({"name": "x" * 250}, "invalid_topic", "at most 249"),
        ({"name": "t", "replicas": 4}, "invalid_replicas", "4 replicas need 4 nodes"),
        ({"name": "t", "partitions": 0}, "invalid_partitions", "1 to 10000"),
        ({"name": "t", "partitions": 10**40}, "invalid_partitions", "whole number"),
        ({"name": "t", "config": {"fsinc": "always"}}, "invalid_setting", "did you mean fsync?"),
        ({"name": "t", "config": {"replica_lag": 1e300}}, "invalid_setting", "not a duration"),
        ({"name": "t", "partitions": 1, "config": {"partitions": 2}}, "invalid_setting", "twice"),
        ({"name": "t", "two\nlines": 1}, "invalid_request", "unknown field"),
        ({"name": 1}, "invalid_request", "Expected `str`"),
        ({"name": "\ud800"}, "invalid_request", "bad request body"),
        (b'{"name": "\xff"}', "invalid_request", "bad request body"),
        (b"", "invalid_request", "bad request body"),
    ],
)
def test_a_bad_topic_is_refused_in_one_line(call, body, code, reason):
    before = call("GET", "/v1/topics")
    status, answer = call("POST", "/v1/topics", body)
    assert (status, answer["error"]) == (400, code)
    assert reason in answer["message"]
    assert "\n" not in answer["message"]
    assert call("GET", "/v1/topics") == before


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "code"),
    [
        ("GET", "/v2/status", None, 404, "not_found"),
        ("GET", "/%ff%0a", None, 404, "not_found"),
        ("GET", "/v1/topics/missing", None, 404, "unknown_topic"),
        ("GET", "/v1/topics/..%2f%ff", None, 404, "unknown_topic"),
        ("DELETE", "/v1/topics/missing", None, 404, "unknown_topic"),
        ("PATCH", "/v1/topics/missing", {"config": {}}, 404, "unknown_topic"),
        ("PATCH", "/v1/topics/log", {"config": {"commit": "majority"}}, 400, "invalid_setting"),
        ("POST", "/v1/topics", {"name": "log"}, 409, "topic_exists"),
        ("POST", "/v1/topics/log/recovery", {}, 400, "invalid_request"),
    ],
)
def test_each_error_has_its_status(call, method, path, body, status, code):
    found, answer = call(method, path, body)
    assert (found, answer["error"], list(answer)) == (status, code, ["error", "message"])


def test_a_wrong_method_is_told_the_right_ones(call):
    assert call("PUT", "/v1/topics")[0] == 405
    assert call.response.headers["Allow"] == "GET,HEAD,PATCH,POST"


def test_a_body_that_is_too_large_or_wrongly_encoded(call):
    assert call("POST", "/v1/topics", bytes((16 << 20) + 1))[0] == 413
    assert call("POST", "/v1/topics", b"not gzip", **{"Content-Encoding": "gzip"})[0] == 400


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://example.com"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://rebound.example:9092", "Host": "rebound.example:9092"},
    ],
)
def test_a_foreign_page_changes_nothing(call, topic_name, headers):
    for request in [("POST", "/v1/topics", {"name": topic_name}), ("DELETE", "/v1/topics/log")]:
        status, answer = call(*request, **headers)
        assert (status, answer["error"]) == (403, "cross_origin")
    assert [call("GET", f"/v1/topics/{name}")[0] for name in (topic_name, "log")] == [404, 200]


@pytest.mark.parametrize("path", ["/v1/topics/log/partitions/0/records", "/v1/topics", "/metrics"])
@pytest.mark.parametrize(
    "headers", [{"Host": "rebound.example:9092"} | BROWSER, {"Origin": "http://a.example"}]
)
def test_a_foreign_page_reads_nothing(call, path, headers):
    status, answer = call("GET", path, **headers)
    assert (status, answer["error"]) == (403, "cross_origin")


def test_the_names_under_which_a_node_can_be_read(make_cluster):
    def status(host, path="/v1/topics", headers=None):
        headers = BROWSER | {"Host": host} | (headers or {})
        return send(cluster.brokers, "GET", path, None, headers)[0].status

    cluster = make_cluster(size=1, settings={"allowed_hosts": "Logs.example"})
    for host in ("logs.example:80", "localhost", "10.1.2.3:9092", "tinylog", "tinylog.data.svc"):
        assert status(host) == 200
    for host in ("logs.example.", "localhost.:80", "tinylog.data.svc.cluster.local.:9092"):
        assert status(host) == 200
    assert status("other.example") == status("other.example.") == status("com.") == 403
    assert status("other.example", "/readyz") == 200
    assert status("other.example", headers=NO_CREDENTIALS.headers) == 200


@pytest.mark.parametrize("host", ["127.0.0.1:9092", "localhost:9092", "[::1]:9092", "[::1]"])
def test_a_page_of_the_nodes_own_origin_may_write(call, host):
    headers = {"Origin": f"http://{host}", "Host": host}
    assert call("PATCH", "/v1/topics/log", {"config": {}}, **headers)[0] == 200


@pytest.mark.parametrize(
    "data",
    [
        b"hello\r\n\r\n",
        b"\x16\x03\x01 a TLS greeting",
        b"\xff" * 100,
        b"GET /v1/status HTTP/1.1\r\nHost: \xff[\r\nOrigin: x\r\n\r\n",
        b"POST /v1/topics HTTP/1.1\r\nHost: \xff[\r\nOrigin: http://\xff[\r\n\r\n",
        b'POST /v1/topics HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{"name": "cut"}',
        b"POST /v1/topics HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    ],
)
def test_broken_http_leaves_no_traceback_and_no_topic(shared_cluster, call, data):
    with Connection(shared_cluster.addresses[0]) as client:
        client.socket.sendall(data)
        try:
            client.socket.shutdown(socket.SHUT_WR)
        except OSError as error:
            if error.errno != errno.ENOTCONN:  # The node may have hung up already.
                raise
        client.read_frame()
    assert call("GET", "/v1/topics/cut")[0] == 404


def test_every_topic_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    assert [name for name in Settings.__struct_fields__ if f"| `{name}` |" not in page] == []
