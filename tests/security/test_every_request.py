"""Every Kafka API, HTTP route and peer message, tried without the right credentials.

The rows come from the product, so a new one is tried too, and must need admin unless listed here.
"""

import asyncio
import json
import re
import ssl
import struct
import typing
from contextlib import suppress

import msgspec
import pytest
from kafka.protocol import admin, consumer, metadata, producer, sasl
from msgspec import inspect

from tests.compatibility.operations import describe_partitions, operations_in_metadata
from tests.kafka import wire
from tests.security.secured import PASSWORDS, handshake, log_in
from tinylog_raft.core.messages import PeerMessage
from tinylog_raft.errors import TopicExistsError
from tinylog_raft.http.app import create_app
from tinylog_raft.kafka.schemas import message_class
from tinylog_raft.peers.handshake import PREAMBLE, PROTOCOL, Answer, Hello, Lane, framed
from tinylog_raft.peers.peering import connect_to_peer
from tinylog_raft.security.policy import Security

ROLES = ["read", "write", "admin"]

# Kafka.

BEFORE_LOGIN = {17, 18, 36}
KAFKA_ROLES = {
    **dict.fromkeys([1, 2, 3, 8, 9, 10, 11, 12, 13, 14, 15, 16, 23, 32, 60, 68, 69], "read"),
    **dict.fromkeys([29, 35, 46, 48, 50, 55, 61, 65, 66, 74, 75], "read"),
    **dict.fromkeys([0, 22, 24, 25, 26, 28], "write"),
}
NOT_AUTHORIZED = re.compile(r"error_code=(29|30|31|53)\b")
REQUESTS = {
    kind.API_KEY: kind
    for module in (admin, consumer, metadata, producer, sasl)
    for name, kind in vars(module).items()
    if name.endswith("Request") and hasattr(kind, "API_KEY")
}
for name in (
    "ApiVersions",
    "DeleteGroups",
    "ConsumerGroupHeartbeat",
    "ConsumerGroupDescribe",
    "TxnOffsetCommit",
):
    REQUESTS[message_class(f"{name}Response").API_KEY] = message_class(f"{name}Request")


def filled(kind):
    """Fill in one item of every array, so that the response has somewhere to put an error."""
    fields = {}
    for name, field in kind.fields.items():
        if field.is_struct_array():
            fields[name] = [filled(field)]
        elif field.type_str in ("string", "[]string"):
            fields[name] = "some" if field.type_str == "string" else ["some"]
        elif field.type_str == "[]int32":
            fields[name] = [0]
    return fields | ({"acks": 1} if "acks" in kind.fields else {})


def outcome(connection, key, version):
    with connection:
        if key not in REQUESTS:
            connection.socket.sendall(wire.framed(struct.pack(">hhih", key, version, 1, -1)))
            return "served" if connection.read_frame() else "closed"
        request = wire.build(REQUESTS[key], version, **filled(REQUESTS[key]))
        connection.send(request)
        if (frame := connection.read_frame()) is None:
            return "closed"
        kind = wire.ResponseClassRegistry.get_response_class(request.header)
        is_denied = NOT_AUTHORIZED.search(repr(kind.decode(frame, header=True)))
        return "denied" if is_denied else "served"


@pytest.fixture
def apis(secured):
    with secured.connect() as connection:
        served = connection.ask(wire.api_versions()).api_keys
    assert {api.api_key for api in served} > BEFORE_LOGIN | KAFKA_ROLES.keys()
    return [(api.api_key, v) for api in served for v in range(api.min_version, api.max_version + 1)]


def test_no_kafka_request_is_served_without_tls(secured, apis):
    for api in apis:
        assert outcome(wire.Connection(secured.addresses[0]), *api) == "closed", api


def test_no_kafka_request_is_served_before_a_login(secured, apis):
    for key, version in apis:
        if key not in BEFORE_LOGIN:
            assert outcome(secured.connect(), key, version) == "closed", (key, version)
            assert handshake(halfway := secured.connect(), "PLAIN").error_code == 0
            assert outcome(halfway, key, version) == "closed", (key, version)


def test_no_kafka_request_is_served_after_a_wrong_password(secured, apis):
    for key, version in dict(apis).items():
        assert log_in(connection := secured.connect(), "admin", "wrong").error_code == 58
        with suppress(ConnectionError, ssl.SSLEOFError):  # It may be closed already.
            assert outcome(connection, key, version) == "closed", key


@pytest.mark.parametrize("role", ROLES)
def test_each_kafka_request_needs_its_role(secured, apis, role):
    with suppress(TopicExistsError):
        secured.create_topic("some")
    for key, version in apis:
        # These versions of Produce are not served, or need a topic id that exists.
        if key not in BEFORE_LOGIN and (key != 0 or 3 <= version < 13):
            is_allowed = ROLES.index(role) >= ROLES.index(KAFKA_ROLES.get(key, "admin"))
            expected = "served" if is_allowed else "denied"
            assert outcome(secured.connect(role), key, version) == expected, (key, version)


@pytest.mark.parametrize(
    ("role", "on_topic", "on_cluster"),
    [
        ("read", {3, 8, 10}, {8, 10}),
        ("write", {3, 4, 8, 10}, {8, 10, 12}),
        ("admin", {3, 4, 5, 6, 7, 8, 10, 11}, {5, 7, 8, 9, 10, 11, 12}),
    ],
)
def test_authorized_operations_follow_the_role(secured, role, on_topic, on_cluster):
    with secured.connect(role) as connection:
        [topic] = describe_partitions(connection, "log").topics
        assert topic.topic_authorized_operations == sum(1 << bit for bit in on_topic)
        request = admin.DescribeClusterRequest[2](include_cluster_authorized_operations=True)
        assert connection.ask(request).authorized_operations == on_cluster
        assert operations_in_metadata(connection, "log") == [on_topic, on_cluster]
        assert connection.ask(wire.metadata("log")).topics[0].authorized_operations is None


# HTTP.

PROBES = {"/healthz", "/readyz"}
READABLE = re.compile(
    r"/|/metrics|/dashboard/.*|/v1/(openapi.json|status|nodes|acls|users|(groups|topics|transactions)(/some)?)"
    r"|/v1/topics/some/partitions/some/(records|latest)|/v1/topics/some/search"
)
POSTS = {
    "/v1/groups/some/offsets": "read",
    "/v1/topics/some/records": "write",
    "/v1/topics/some/producers": "write",
    "/v1/topics/some/partitions/some/copy": "write",
}
BODIES = {
    ("POST", "/v1/topics"): {"name": "some"},
    ("PATCH", "/v1/topics/some"): {"config": {}},
}
ROUTES = [
    (route.method, re.sub(r"\{\w+\}", "some", route.resource.canonical))
    for route in create_app(None, ["localhost"], True).router.routes()
]


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_each_route_needs_tls_a_password_and_its_role(secured, method, path):
    def refusal(*login, **options):
        body = BODIES.get((method, path))
        response = secured.call(method, path, *login, body=body and json.dumps(body), **options)
        if response.status not in (401, 403):
            return None
        assert (response.status == 401) == ("Basic" in response.getheader("WWW-Authenticate", ""))
        return response.status

    if path in PROBES:
        assert [secured.call(method, path, tls=tls).status for tls in (True, False)] == [200, 200]
        return
    assert refusal("admin", tls=False) == 403
    assert refusal() == 401
    assert refusal(**{"Tinylog-Forwarded": "1"}) == 401
    assert refusal("admin", PASSWORDS["read"]) == 401
    is_read = method in ("GET", "HEAD")
    if not is_read:
        assert refusal("admin", Origin="https://example.com") == 403
    needed = POSTS.get(path, "admin") if method == "POST" else "admin"
    least = 0 if is_read and READABLE.fullmatch(path) else ROLES.index(needed)
    assert [refusal(role) for role in ROLES] == [403] * least + [None] * (3 - least)


# Peers.


def example(kind):
    match kind:
        case inspect.StructType():
            return kind.cls(**{f.name: example(f.type) for f in kind.fields if f.required})
        case inspect.UnionType():
            return example(kind.types[0])
        case inspect.TupleType():
            return tuple(map(example, kind.item_types))
        case inspect.NamedTupleType():
            return [example(field.type) for field in kind.fields]
        case inspect.CollectionType():
            return []
        case inspect.LiteralType():
            return kind.values[0]
        case inspect.EnumType():
            return next(iter(kind.cls))
    plain = {inspect.IntType: 1, inspect.BoolType: True, inspect.StrType: "", inspect.DictType: {}}
    return plain.get(type(kind), b"" if not isinstance(kind, inspect.FloatType) else 1.0)


def hello(cluster, lane):
    """Return the hello that a real member would send after proving the secret."""
    target, member = cluster.nodes[:2]
    own, theirs = (json.loads((n.data_dir / "identity.json").read_text()) for n in (member, target))
    return Hello(
        protocol=PROTOCOL,
        lane=lane,
        sender=cluster.node_id(member),
        address=member.address,
        cluster_id=own["cluster_id"],
        identity=own["member"],
        recipient=theirs["member"],
    )


def replies(connection, *messages):
    """Return everything that the node sends before it closes the connection."""
    with connection:
        connection.socket.sendall(PREAMBLE + b"".join(map(framed, messages)))
        return [msgspec.msgpack.decode(frame) for frame in iter(connection.read_frame, None)]


def check_refused(cluster, *messages):
    assert replies(wire.Connection(cluster.addresses[0]), *messages) == []
    challenge = {"challenge": bytes(32)}
    for opening in ([], [challenge], [challenge, {"proof": bytes(32)}]):
        said = replies(cluster.connect(), *opening, *messages)
        for reply in said[1:] if opening else said:
            assert "cluster-secret-file" in reply["refusal"]
            assert (reply["identity"], reply["peers"], reply["founding"]) == ("", [], None)


@pytest.mark.parametrize("kind", typing.get_args(PeerMessage), ids=lambda kind: kind.__name__)
def test_no_peer_message_is_taken_without_the_secret(secured, kind):
    message = example(inspect.type_info(kind))
    assert type(msgspec.msgpack.decode(framed(message)[4:], type=PeerMessage)) is kind
    check_refused(secured, message)
    check_refused(secured, hello(secured, "control"), message)


@pytest.mark.parametrize("lane", typing.get_args(Lane))
def test_no_hello_is_answered_without_the_secret(secured, lane):
    check_refused(secured, hello(secured, lane))


def test_the_same_hello_is_accepted_with_the_secret(secured):
    secret = secured.files.cluster_secret_file.read_bytes().strip()
    security = Security(client_tls=lambda: secured.admin.credentials.tls, secrets=(secret,))
    greeting = hello(secured, "control")

    async def greet():
        reader, writers = asyncio.StreamReader(), []
        protocol = asyncio.StreamReaderProtocol(reader, lambda _, writer: writers.append(writer))
        await connect_to_peer(secured.addresses[0], security, protocol)
        writers[0].write(PREAMBLE + framed(greeting))
        frame = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
        writers[0].transport.abort()
        return msgspec.msgpack.decode(frame, type=Answer)

    answer = asyncio.run(greet())
    assert (answer.refusal, answer.identity) == (None, greeting.recipient)
