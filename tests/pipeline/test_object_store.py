"""Inputs, archives and results on an S3 server that the tests start on the loopback address."""

import gzip
import io
import os
import zipfile

import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from tests.pipeline.topics import contents, objects
from tinylog_raft.spark.pipeline import archive
from tinylog_raft.spark.pipeline.job import Job

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def store(endpoint, monkeypatch, topic_name):
    """Give a file system for a new bucket, which has the name of the test's topic."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "ENDPOINT_URL": endpoint,
        "REGION": "us-east-1",
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3 = fs.S3FileSystem(
        access_key="test",
        secret_key="test",
        region="us-east-1",
        endpoint_override=endpoint,
        allow_bucket_creation=True,
    )
    s3.create_dir(topic_name)
    return fs.SubTreeFileSystem(topic_name, s3)


def put(store, name, content):
    with store.open_output_stream(name, compression=None) as file:
        file.write(content)


def test_load_query_archive_and_replay(pipeline, client, store, topic_name, monkeypatch):
    monkeypatch.setenv("TINYLOG_ATOMIC", "false")  # A marker would leave a gap in the offsets.
    bucket, zipped = f"s3://{topic_name}", io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as file:
        file.writestr("b.csv", "day,n\n2026-01-02,2\n")
    put(store, "in/shop=a/a b.csv.gz", gzip.compress(b"day,n\n2026-01-01,1\n"))
    put(store, "in/b.zip", zipped.getvalue())
    put(store, "in/_SUCCESS", b"")
    assert pipeline("load", f"{bucket}/in/", topic_name, "--infer-types") == (2, 2, 0)
    assert pipeline("load", f"{bucket}/in/b.zip", topic_name) == (1, 0, 0)
    assert objects(client, topic_name) == [
        {"day": "2026-01-02", "n": 2},
        {"day": "2026-01-01", "n": 1, "shop": "a"},
    ]
    assert "no such file" in pipeline.fails("load", f"{bucket}/missing.csv", topic_name)

    pipeline("query", f"SELECT sum(n) AS n FROM `{topic_name}`", "-o", f"{bucket}/sum.parquet")
    assert pq.read_table("sum.parquet", filesystem=store).to_pylist() == [{"n": 3}]

    jobs = [("plain",), ("dated", "--columns", "--date", "day")]
    for added in (2, 1):
        for name, *options in jobs:
            assert pipeline("archive", topic_name, f"{bucket}/{name}", *options)[1] == added
        if added == 2:
            client.append(topic_name, '{"day": "2026-01-01", "n": 3}')
    assert pq.read_table("plain", filesystem=store)["offset"].to_pylist() == [0, 1, 2]
    assert pq.read_table("dated", filesystem=store)["n"].to_pylist() == [1, 3, 2]
    for name, *_ in jobs:
        assert pipeline("replay", f"{bucket}/{name}", f"{topic_name}-{name}") == (3, 3, 0)
        assert contents(client, f"{topic_name}-{name}") == contents(client, topic_name)


@pytest.mark.parametrize("step", ["_draft", "put_in_place"])
def test_a_job_that_is_taken_over_changes_nothing(
    pipeline, client, store, topic_name, monkeypatch, step
):
    """A newer job runs while the older one is about to write its draft, or to put it in place."""
    job = "archive", topic_name, f"s3://{topic_name}/a"
    client.append(topic_name, "a")
    owner, name = (Job, "on_executors") if step == "_draft" else (archive, step)
    original = getattr(owner, name)

    def be_overtaken(*args):
        monkeypatch.setattr(owner, name, original)
        client.append(topic_name, "b")
        assert pipeline(*job) == (2, 2, 0)
        return original(*args)

    monkeypatch.setattr(owner, name, be_overtaken)
    assert "a newer job has taken over" in pipeline.fails(*job)
    assert pq.read_table("a", filesystem=store)["value"].to_pylist() == [b"a", b"b"]
