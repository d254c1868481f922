"""A request that began before its user was changed goes by the user as it is now."""

import json
import socket
from contextlib import closing
from http.client import HTTPResponse

import pytest

from tests.kafka import wire
from tests.security.secured import TLS, SecuredCluster
from tinylog_raft.security.credentials import Credentials
from tinylog_raft.util.address import split_address

PASSWORD = "the first one"
CHANGES = {
    "demoted": lambda admin, name: admin.alter_user(name, role="restricted"),
    "removed": lambda admin, name: admin.remove_user(name),
    "reset": lambda admin, name: admin.alter_user(name, "the second one"),
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SecuredCluster(tmp_path_factory.mktemp("waiting"), 1, TLS) as cluster:
        yield cluster
        cluster.check_logs()


def begin(cluster, user, line, length=0):
    """Send a request's head, and return once the node has taken it up."""
    assert cluster.call("GET", "/v1/nodes", user, PASSWORD).status == 200
    headers = Credentials("", user, PASSWORD).headers | {"Content-Length": length}
    lines = [f"{line} HTTP/1.1", "Host: localhost", *(f"{k}: {v}" for k, v in headers.items())]
    connection = socket.create_connection(split_address(cluster.addresses[0]), timeout=60)
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    assert cluster.call("GET", "/v1/nodes", user, PASSWORD).status == 200
    return connection


def status_from(connection):
    with closing(HTTPResponse(connection)) as response:
        response.begin()
        return response.status


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_of_the_user_reaches_them(cluster, name):
    cluster.create_topic(name, 1)
    cluster.admin.add_user(name, PASSWORD, "admin")
    body = json.dumps({"name": f"{name}-again", "password": PASSWORD, "role": "admin"}).encode()
    with (
        cluster.connect(name, PASSWORD) as kafka,
        begin(cluster, name, f"GET /v1/topics/{name}/partitions/0/records?wait=60") as poll,
        begin(cluster, name, "POST /v1/users", len(body)) as change,
    ):
        assert kafka.end(name) == 0
        kafka.send(fetch := wire.fetch(name, max_wait_ms=wire.FOREVER_MS))
        CHANGES[name](cluster.admin, name)
        assert cluster.call("POST", f"/v1/topics/{name}/records", "write", body="x").status == 200
        change.sendall(body)
        if name == "demoted":
            fetched, expected = kafka.receive(fetch).responses[0].partitions[0].error_code, 29
        else:
            fetched, expected = kafka.read_frame(), None
        refusal = 403 if name == "demoted" else 401
        assert (fetched, status_from(poll), status_from(change)) == (expected, refusal, refusal)
    assert f"{name}-again" not in [user["name"] for user in cluster.admin.users()]
