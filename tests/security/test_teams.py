"""Two teams on one cluster, set up as an operator would."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from tests.compatibility.java import OPTIONS
from tests.compatibility.test_kafka_streams import streams_jars  # noqa: F401
from tests.kafka import wire
from tests.programs import Program
from tests.security.kafka_rights import DENIALS, ROWS, Row, codes_in, key_of, request_for
from tests.security.secured import PASSWORDS, TLS, SecuredCluster, log_in
from tests.security.test_kafka_rights import versions_of
from tinylog_raft import Client, errors
from tinylog_raft.security.acls import CLUSTER, Acl, under_prefix
from tinylog_raft.security.credentials import Credentials
from tinylog_raft.testing.waiting import wait_for
from tinylog_raft.util.address import split_address

PASSWORD = "the shop's own"
LISTINGS = [
    *("/v1/topics", "/v1/groups", "/v1/transactions", "/v1/status"),
    *("/metrics", "/dashboard/state"),
]


def librdkafka(cluster, user="shop", password=PASSWORD):
    login = {"sasl.username": user, "sasl.password": password, "sasl.mechanism": "SCRAM-SHA-512"}
    return {"bootstrap.servers": cluster.brokers, "security.protocol": "SASL_PLAINTEXT"} | login


def environment(cluster):
    return cluster.environment("admin") | {"TINYLOG_USER": "shop", "TINYLOG_PASSWORD": PASSWORD}


def set_up_teams(cluster):
    """The other team's topic, group and transactional id all begin with "its-"."""
    cluster.admin.add_user("shop", PASSWORD)
    cluster.admin.change_acls([*under_prefix("shop", "shop."), *under_prefix("restricted", "its-")])
    settings = librdkafka(cluster, "restricted", PASSWORDS["restricted"])
    producer = Producer(settings | {"transactional.id": "its-transaction"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce("its-topic", "a salary")
    producer.commit_transaction(60)
    offsets = json.dumps({"offsets": [{"topic": "its-topic", "partition": 0, "offset": 1}]})
    path = "/v1/groups/its-group/offsets"
    wait_for(
        lambda: cluster.call("POST", path, "restricted", body=offsets).status == 200, "a group"
    )


def check_the_other_team_is_unseen(cluster):
    def seen_by(user, password):
        nodes = range(len(cluster.nodes))
        calls = (cluster.call("GET", p, user, password, node=n) for p in LISTINGS for n in nodes)
        return b"".join(call.content for call in calls if call.status == 200)

    for name in (b"its-topic", b"its-group", b"its-transaction"):
        assert name in seen_by("restricted", None)
    assert b"its-" not in seen_by("shop", PASSWORD)


@pytest.fixture(scope="module")
def _teams(tmp_path_factory):
    with SecuredCluster(tmp_path_factory.mktemp("teams"), without=TLS) as cluster:
        set_up_teams(cluster)
        yield cluster


@pytest.fixture
def teams(_teams):
    yield _teams
    _teams.check_logs()


def test_a_team_neither_sees_nor_touches_what_is_anothers(teams):
    check_the_other_team_is_unseen(teams)
    with teams.connect("admin") as admin:
        topic_id = admin.id_of("its-topic")
    with teams.connect("shop", PASSWORD) as shop:
        versions = versions_of(shop)
        for row in ROWS:
            response = shop.ask(
                request_for(row, min(versions[key_of(row)][-1], row.until), topic_id)
            )
            if row.lists:
                assert "its-" not in repr(response), row
            elif row.needs and row.fields.get("transactional_id", "") is not None:
                assert DENIALS.intersection(codes_in(response)), row
        for api, version in [("Metadata", 12), ("DeleteTopics", 6)]:
            by_id = request_for(Row(api, "", {"name": None}), version, topic_id)
            assert "its-" not in repr(shop.ask(by_id))
        refusal = shop.write(topic_id, wire.batch(b""), version=13)
        assert (refusal.error_code, "its-" in refusal.error_message) == (29, False)
    assert "denied write on topic 'its-topic' to the user shop" in teams.logs(10_000)
    assert teams.logs(10_000).count("to the user shop") < 10


@pytest.mark.long
def test_the_commands_of_a_team(teams, tinylog):
    admin, shop = teams.environment("admin"), environment(teams)
    tinylog("produce", "shop.orders", input="tea\n", env=shop)
    assert tinylog("consume", "shop.orders", "-g", "shop.g", "-e", env=shop).stdout == "tea\n"
    assert "lacks the right" in tinylog.fails("consume", "shop.orders", "-g", "g", "-e", env=shop)
    groups = tinylog("group", "list", env=shop).stdout
    assert ("shop.g" in groups, "its-" in groups) == (True, False)
    assert "lacks the right" in tinylog.fails("acl", "grant", "shop", "its-", env=shop)
    tinylog("acl", "allow", "shop", "Read", "--topic", "its-t*", env=admin)
    assert tinylog("consume", "its-topic", "-e", env=shop).stdout == "a salary\n"
    removal = tinylog("acl", "remove", "shop", "--topic", "its-t*", "--force", env=admin)
    assert removal.stdout == "allow shop read on topic its-t*\n"
    assert "lacks the right" in tinylog.fails("consume", "its-topic", "-e", env=shop)
    assert len(tinylog("acl", "list", "shop", "--json", env=admin).json()["acls"]) == 3


@pytest.mark.long
def test_a_team_is_the_first_to_use_groups_and_transactions(make_secured):
    with make_secured(size=1, without=TLS) as cluster:
        cluster.admin.change_acls(under_prefix("restricted", "shop."))
        with Client(cluster.brokers, **cluster.arguments("restricted")) as client:
            client.append("shop.in", b"tea")
            with client.subscribe("shop.in", group="shop.g", auto_commit=False) as records:
                record = next(records)
                with client.transaction("shop.t", subscription=records) as transaction:
                    transaction.append("shop.in", record.value)
            assert client.committed_offsets("shop.g", "shop.in") == {0: 1}


def test_a_change_applies_to_waiting_reads(teams):
    teams.create_topic("news", 1)
    node = teams.nodes.index(teams.leader("news"))
    reading = [Acl("shop", "topic", "news", "read")]
    teams.admin.change_acls(reading)
    path = "/v1/topics/news/partitions/0/records?wait=30"
    with teams.connect("shop", PASSWORD, node) as shop, ThreadPoolExecutor() as pool:
        assert shop.read("news", max_wait_ms=0).error_code == 0
        shop.send(fetch := wire.fetch("news", max_wait_ms=60_000))
        poll = pool.submit(teams.call, "GET", path, "shop", PASSWORD, node=node)
        teams.admin.change_acls(remove=reading)
        assert teams.call("POST", "/v1/topics/news/records", "write", body="x").status == 200
        assert shop.receive(fetch).responses[0].partitions[0].error_code == 29
        assert poll.result().status == 403


def test_a_forwarded_request_keeps_its_clients_address(teams):
    def status(source, **headers):
        follower = split_address(teams.followers("near")[0].address)
        login = Credentials("", "shop", PASSWORD).headers
        with closing(HTTPConnection(*follower, source_address=(source, 0))) as connection:
            connection.request("POST", "/v1/topics/near/records", "x", login | headers)
            return connection.getresponse().status

    teams.create_topic("near", 1)
    teams.admin.change_acls([Acl("shop", "topic", "near", "write", host="127.0.0.2")])
    assert status("127.0.0.2") == 200
    assert status("127.0.0.1") == status("127.0.0.1", **{"Tinylog-Client": "127.0.0.2 00"}) == 403


def test_a_pattern_subscribes_only_to_what_the_team_may_describe(teams):
    def assigned():
        assert (message := consumer.poll(0.1)) is None or not message.error()
        return {place.topic for place in consumer.assignment()}

    teams.create_topic("shop.topic", 1)
    settings = librdkafka(teams) | {"group.id": "shop.all", "group.protocol": "consumer"}
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe(["^.*topic"])
        assert wait_for(assigned, "an assignment") == {"shop.topic"}
        describer = AdminClient(librdkafka(teams))
        [member] = describer.describe_consumer_groups(["shop.all"])["shop.all"].result().members
        assert {place.topic for place in member.assignment.topic_partitions} == {"shop.topic"}


def test_a_denial_hides_a_name_from_a_role(teams):
    denials = [Acl("read", kind, "its-", "all", "prefixed", "deny") for kind in ("topic", "group")]
    teams.admin.change_acls(denials)
    with teams.connect("read") as reader:
        for api, version in [("DescribeLogDirs", 4), ("ListConfigResources", 1), ("Metadata", 9)]:
            everything = Row(api, "", {"topics": None, "resource_types": [2]})
            listed = repr(reader.ask(request_for(everything, version, None)))
            assert ("'log'" in listed, "its-" in listed) == (True, False), api
    shown = json.loads(teams.call("GET", "/v1/acls", "read").content)["acls"]
    assert [acl["resource"] for acl in shown if acl["name"] == "its-"] == ["transactional_id"]
    teams.admin.change_acls(remove=denials)


@pytest.mark.long
def test_a_cluster_user_from_first_to_last(teams, tinylog):
    admin = teams.environment("admin")
    tinylog("user", "add", "kim", "--role", "write", input="first\n", env=admin)
    assert "exists already" in tinylog.fails("user", "add", "kim", input="a", env=admin)
    assert "users file" in tinylog.fails("user", "add", "read", input="a", env=admin)
    assert {"name": "kim", "role": "write", "source": "cluster"} in teams.admin.users()
    with teams.connect("kim", "first", node=2) as kim:
        assert kim.ask(wire.init_producer_id()).error_code == 0
        teams.admin.alter_user("kim", role="restricted")
        assert kim.ask(wire.init_producer_id()).error_code == 31
        teams.admin.change_acls([Acl("kim", "cluster", CLUSTER, "alter")])
        promotion = json.dumps({"role": "admin"})
        assert teams.call("PATCH", "/v1/users/kim", "kim", "first", body=promotion).status == 403
        tinylog("user", "alter", "kim", "--new-password", input="second", env=admin)
        kim.send(wire.init_producer_id())
        assert kim.read_frame() is None
    assert teams.call("GET", "/v1/status", "kim", "second", node=1).status == 200
    tinylog("user", "remove", "kim", "--force", env=admin)
    with teams.connect(node=1) as connection:
        assert log_in(connection, "kim", "second").error_code == 58
    with pytest.raises(errors.UnknownUserError):
        teams.admin.remove_user("kim")


@pytest.mark.long
def test_status_events_and_rights_through_failures(make_secured):
    with make_secured(without=TLS) as cluster:
        set_up_teams(cluster)
        cluster.create_topic("shop.orders", 1)
        (dead := cluster.leader("its-topic")).kill()
        alive = next(n for n, node in enumerate(cluster.nodes) if node is not dead)

        def seen(*login):
            return cluster.call("GET", "/dashboard/state", *login, node=alive).content.decode()

        wait_for(lambda: "its-topic" in str(json.loads(seen("admin"))["events"]), "an election")
        assert "log-0" in str(json.loads(seen("admin"))["status"]["problems"])
        assert "shop.orders" in str(json.loads(seen("shop", PASSWORD))["status"]["problems"])
        assert not re.search("its-|log-0", seen("shop", PASSWORD))

        cluster.kill()
        dead.start()  # Alone, it cannot learn what has changed.
        alone = cluster.nodes.index(dead)
        wait_for(lambda: dead.admin.topics(), "its stored metadata")
        assert cluster.call("GET", "/v1/topics", "shop", PASSWORD, node=alone).status == 503
        assert cluster.call("GET", "/v1/topics/log", "read", node=alone).status == 503
        assert b"tinylog_ready 0" in cluster.call("GET", "/metrics", "read", node=alone).content
        cluster.start()
        cluster.wait_healthy()
        check_the_other_team_is_unseen(cluster)

        dead.settings = dead.settings | {"users_file": ""}
        dead.restart()

        def refuses():
            with suppress(ConnectionError):
                return b"--users-file" in cluster.call("GET", "/", node=alone).content

        wait_for(refuses, "a refusal")


@pytest.mark.long
def test_kafkas_tools_make_a_restricted_user_and_its_acls(teams, java, tmp_path):
    def tool(name, *arguments):
        where = ("--bootstrap-server", teams.brokers, "--command-config", tmp_path / "admin")
        return java(name, *where, *arguments).stdout

    teams.admin.add_user("tools", "secret", "admin")
    (tmp_path / "admin").write_text(java_login("tools", "secret"))
    configs = (
        "org.apache.kafka.tools.ConfigCommand",
        "--entity-type",
        "users",
        "--entity-name",
        "lee",
    )
    tool(*configs, "--alter", "--add-config", "SCRAM-SHA-512=[password=lees]")
    assert {"name": "lee", "role": "restricted", "source": "cluster"} in teams.admin.users()
    assert "SCRAM-SHA-512=iterations=4096" in tool(*configs, "--describe")
    acls = ("org.apache.kafka.tools.AclCommand", "--topic", "lee.", "--resource-pattern-type")
    tool(*acls, "prefixed", "--add", "--allow-principal", "User:lee", "--producer")
    assert "operation=WRITE" in tool(*acls, "prefixed", "--list")

    def delivery(topic):
        producer, outcomes = Producer(librdkafka(teams, "lee", "lees")), []
        producer.produce(topic, "x", on_delivery=lambda error, _: outcomes.append(error))
        assert producer.flush(60) == 0
        return outcomes[0] and outcomes[0].code()

    assert delivery("lee.notes") is None
    assert delivery("its-topic") == KafkaError.TOPIC_AUTHORIZATION_FAILED
    assert teams.call("GET", "/v1/topics/lee.notes", "lee", "lees").status == 200
    tool(*acls, "prefixed", "--remove", "--force")
    assert delivery("lee.notes") == KafkaError.TOPIC_AUTHORIZATION_FAILED
    tool(*configs, "--alter", "--delete-config", "SCRAM-SHA-512")
    assert teams.call("GET", "/v1/status", "lee", "lees").status == 401


def java_login(user, password):
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    return (
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-256\n"
        f'sasl.jaas.config={module} required username="{user}" password="{password}";\n'
    )


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_team_runs_exactly_once_streams(teams, streams_jars, tmp_path):  # noqa: F811
    (tmp_path / "login").write_text(java_login("shop", PASSWORD))
    source = Path(__file__).with_name("WordCount.java")
    arguments = ("-cp", streams_jars, *OPTIONS, source, teams.brokers, tmp_path)
    with (
        Client(teams.brokers, tls_ca="", user="shop", password=PASSWORD) as client,
        closing(Program("java")) as java,
        (tmp_path / "log").open("w") as log,
    ):
        client.create_topic("shop.counts", 1)
        for word in (b"tea", b"jam", b"tea"):
            client.append("shop.words", word)
        process = java.start(*arguments, stdout=subprocess.DEVNULL, stderr=log)

        def has_counted():
            assert process.poll() is None, Path(log.name).read_text()
            counts = {record.key: record.value for record in client.read("shop.counts")}
            return counts == {b"tea": b"2", b"jam": b"1"}

        wait_for(has_counted, "the counts", 300)
    listed = json.loads(teams.call("GET", "/v1/transactions", "shop", PASSWORD).content)
    assert [each["id"][:11] for each in listed["transactions"]] == ["shop.count-"]
    check_the_other_team_is_unseen(teams)
    with pytest.raises(KafkaException, match="TRANSACTIONAL_ID_AUTHORIZATION_FAILED"):
        Producer(librdkafka(teams) | {"transactional.id": "its-transaction"}).init_transactions(60)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_team_runs_a_pipeline_job(teams, tinylog, tmp_path):
    (rows := tmp_path / "sales.csv").write_text("item,price\ntea,3\njam,5\n")
    shop = environment(teams)
    own = shop | {"TINYLOG_STAGING_PREFIX": "shop."}

    def job(*arguments, env=own):
        return tinylog("pipeline", *arguments, "--json", env=env, timeout=280, check=False)

    teams.create_topic("shop.sales", 1)
    assert "TINYLOG_STAGING_PREFIX" in job("load", rows, "shop.sales", env=shop).stderr
    assert "lacks the right" in job("load", rows, "its-topic").stderr
    for written in (2, 0):
        assert job("load", rows, "shop.sales").json()["written"] == written
    names = {topic["name"] for topic in teams.admin.topics() if "_spark" in topic["name"]}
    assert names == {f"shop._spark.{name}" for name in ("history", "ledger", "staging")}
    check_the_other_team_is_unseen(teams)
