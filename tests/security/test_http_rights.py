"""Every HTTP route, with and without each ACL that it needs."""

import json
import re
from typing import NamedTuple

from tests.security.kafka_rights import prepare
from tests.security.secured import TLS
from tinylog_raft.http.app import create_app
from tinylog_raft.security.acls import CLUSTER, Acl

USER = "restricted"
NAMES = {"topic": "its-topic", "group": "its-group", "cluster": CLUSTER}
NAMES |= {"transactional_id": "its-transaction"}
IN_PATHS = NAMES | {"partition": "0", "node": "99", "user": "its-user"}
TOPIC, GROUP = "/v1/topics/{topic}", "/v1/groups/{group}"
PARTITION = TOPIC + "/partitions/{partition}"
OFFSETS = {"offsets": [{"topic": NAMES["topic"], "partition": 0, "offset": 0}]}
COPY = {"topic": NAMES["topic"], "transactional_id": NAMES["transactional_id"]}
COPY |= dict.fromkeys(["partition", "offset", "checksum", "producer", "epoch", "sequence"], 0)


class Row(NamedTuple):
    route: str
    needs: str = ""
    body: object = None
    lists: str = ""  # Without the rights it is served, but the answer lacks this name.
    status: int = 200


ROWS = [
    *map(Row, ["GET /", "GET /healthz", "GET /readyz", "GET /v1/openapi.json"]),
    *map(Row, ["GET /v1/status", "GET /v1/nodes"]),
    Row("POST /v1/topics", "create topic", {"name": NAMES["topic"]}, status=201),
    Row("GET /v1/topics", "describe topic", lists="its-topic"),
    Row("PATCH /v1/topics", "alter_configs cluster", {"defaults": {}}),
    Row(f"GET {TOPIC}", "describe topic"),
    Row(f"PATCH {TOPIC}", "describe topic, alter_configs topic", {"config": {"retention": "1d"}}),
    Row(f"PATCH {TOPIC}", "alter topic", {"config": {"partitions": 1}}),
    Row(f"POST {TOPIC}/producers", "write topic"),
    Row(f"POST {TOPIC}/records", "write topic", "a record"),
    Row(f"GET {PARTITION}/records", "read topic"),
    Row(f"GET {TOPIC}/search", "read topic"),
    Row(f"GET {PARTITION}/latest", "read topic"),
    Row(
        f"POST {PARTITION}/copy",
        "write topic, read topic, write transactional_id",
        COPY,
        status=404,
    ),
    Row(f"POST {PARTITION}/restore", "write topic, alter topic", "no batch", status=400),
    Row(f"GET {TOPIC}/recovery", "alter cluster, describe topic"),
    Row(f"POST {TOPIC}/recovery", "alter cluster, describe topic", {"steps": []}),
    Row(f"POST {GROUP}/offsets", "read group, read topic", OFFSETS),
    Row("GET /v1/groups", "describe group", lists="its-group"),
    Row(f"GET {GROUP}", "describe group"),
    Row("GET /metrics", "describe topic", lists="its-topic"),
    Row("GET /metrics", "describe group, describe topic", lists="its-group"),
    Row("GET /metrics", "describe cluster", lists="\ntinylog_ready 1"),
    Row("GET /dashboard/state", "describe topic", lists="its-topic"),
    Row("GET /dashboard/groups", "describe group", lists="its-group"),
    Row("GET /dashboard/groups", "describe group, describe topic", lists="its-topic"),
    Row("GET /v1/transactions", "describe transactional_id", lists="its-transaction"),
    Row("GET /v1/transactions/{transactional_id}", "describe transactional_id"),
    Row("GET /v1/acls", "describe cluster"),
    Row("PATCH /v1/acls", "alter cluster", {}),
    Row("GET /v1/users", "describe cluster"),
    Row("POST /v1/users", "alter cluster", {"name": "its-user", "password": "one"}, status=201),
    Row("PATCH /v1/users/{user}", "alter cluster", {"password": "two"}),
    Row("DELETE /v1/users/{user}", "alter cluster"),
    Row("DELETE /v1/nodes/{node}", "alter cluster", status=404),
    Row(f"DELETE {GROUP}", "delete group"),
    Row(f"DELETE {TOPIC}", "delete topic"),
]


def test_every_route_has_a_row():
    routes = create_app(None, ["localhost"], True).router.routes()
    served = {f"{r.method} {r.resource.canonical}" for r in routes if r.method != "HEAD"}
    files = {route for route in served if re.fullmatch(r"GET /dashboard/\w+\.\w+", route)}
    assert {row.route for row in ROWS} == served - files


def test_each_route_needs_just_its_rights(make_secured):
    def acl(need, permission="allow"):
        operation, resource = need.split()
        return Acl(USER, resource, NAMES[resource], operation, permission=permission)

    def ask(row, acls):
        old = set(cluster.admin.acls())
        cluster.admin.change_acls(add=list(acls - old), remove=list(old - acls))
        method, path = row.route.format(**IN_PATHS).split()
        body = None if row.body is None else json.dumps(row.body)
        response = cluster.call(method, path, USER, body=body)
        return response.status, bool(row.lists) and row.lists.encode() in response.content

    with make_secured(size=1, without=TLS) as cluster:
        with cluster.connect("admin") as admin:
            prepare(admin)
        cluster.admin.delete_topic(NAMES["topic"])
        for row in ROWS:
            needs = list(filter(None, row.needs.split(", ")))
            allowed, refused = set(map(acl, needs)), (200 if row.lists else 403, False)
            for need in needs:
                assert ask(row, allowed - {acl(need)}) == refused, (row, "without", need)
                assert ask(row, allowed | {acl(need, "deny")}) == refused, (row, "denied", need)
            assert ask(row, allowed) == (row.status, bool(row.lists)), row
