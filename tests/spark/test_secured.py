import json
import re
import shlex

import pytest

from tests.security.secured import PASSWORDS, SecuredCluster
from tests.spark.steps import Stream, read, write
from tinylog_raft.errors import AccessDeniedError, InvalidSettingError, UnauthenticatedError
from tinylog_raft.security.acls import Acl


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with SecuredCluster(tmp_path_factory.mktemp("secured"), 1) as cluster:
        yield cluster


def login(cluster, role):
    return {"tlsCa": cluster.ca, "user": role, "password": PASSWORDS[role]}


@pytest.mark.long
def test_a_round_trip_shows_the_password_nowhere(spark, secured, tmp_path, capsys):
    write(secured, {"value": ["one"]}, topic="in", writeId="w", **login(secured, "admin"))
    options = login(secured, "write") | {"brokers": secured.brokers}
    reader = spark.readStream.format("tinylog").options(**options)
    rows = reader.options(subscribe="in", startingTimestamp=0).load()
    writer = rows.writeStream.format("tinylog").options(**options, topic="out")
    query = writer.trigger(availableNow=True).start(checkpointLocation=str(tmp_path))
    query.awaitTermination()
    copied = spark.read.format("tinylog").options(**options, subscribe="out").load()
    assert [row.value for row in copied.collect()] == [b"one"]

    refused = writer.options(**login(secured, "read"))
    with pytest.raises(Exception, match="AccessDeniedError") as failure:
        refused.start(checkpointLocation=str(tmp_path / "refused")).awaitTermination()
    for explained in (rows, query, copied):
        explained.explain(True)
    files = [path.read_text(errors="replace") for path in tmp_path.rglob("*") if path.is_file()]
    shown = [capsys.readouterr().out, json.dumps(query.recentProgress, default=str), *files]
    for role in ("read", "write"):
        assert PASSWORDS[role][-8:] not in "".join([*shown, str(failure.value)])


def test_the_environment_is_the_default(secured, monkeypatch):
    for name, value in secured.environment("write").items():
        monkeypatch.setenv(name, value)
    write(secured, {"value": ["one"]}, topic="by-default")
    assert [row["value"] for row in read(secured, subscribe="by-default")] == [b"one"]
    with pytest.raises(UnauthenticatedError):
        read(secured, subscribe="log", password="wrong")
    with pytest.raises(InvalidSettingError, match="/no/such/file"):
        read(secured, subscribe="log", tlsCa="/no/such/file")


@pytest.mark.long
def test_a_wrong_password_is_named_when_a_batch_is_replayed(secured):
    options = login(secured, "read") | {"subscribe": "log", "password": "wrong"}
    with (
        Stream(secured, {"log": {"0": 0}}, **options) as stream,
        pytest.raises(UnauthenticatedError),
    ):
        stream.step({"log": {"0": 1}})


def test_a_writer_is_told_what_an_admin_must_create(tmp_path, tinylog):
    with SecuredCluster(tmp_path, 1) as cluster:
        options = login(cluster, "write") | {"topic": "log", "writeId": "w"}
        for _ in range(2):
            with pytest.raises(AccessDeniedError, match="have an admin run") as refusal:
                write(cluster, {"value": ["one"]}, **options)
            command = re.search("`tinylog (.*)`", str(refusal.value))[1]
            tinylog(*shlex.split(command), env=cluster.environment("admin"))
        write(cluster, {"value": ["one"]}, **options)
        assert len(read(cluster, subscribe="log", **login(cluster, "read"))) == 1


@pytest.mark.long
def test_a_user_with_only_topics_is_told_which_acl_it_needs(secured, tinylog):
    prefix = "acl."
    secured.admin.change_acls(add=[Acl("restricted", "topic", prefix, "all", pattern="prefixed")])
    options = login(secured, "restricted") | {"stagingPrefix": prefix, "topic": f"{prefix}log"}
    write(secured, {"value": ["one"]}, **options, writeId="a", atomic="false")
    with pytest.raises(AccessDeniedError, match="have an admin run") as refusal:
        write(secured, {"value": ["two"]}, **options, writeId="b")
    command = re.search("`tinylog (.*)`", str(refusal.value))[1]
    tinylog(*shlex.split(command), env=secured.environment("admin"))
    write(secured, {"value": ["two"]}, **options, writeId="b")
    rows = read(secured, subscribe=f"{prefix}log", **login(secured, "read"))
    assert [row["value"] for row in rows] == [b"one", b"two"]
