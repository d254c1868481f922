import json
import random
import signal

import pytest

from tests.cli.streaming import Stream, json_lines, numbered, send
from tinylog_raft.supervisor.ports import reserve_ports
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def stream(tinylog, shared_cluster, topic_name):
    return Stream(tinylog, shared_cluster, topic_name)


def test_lines_come_back_exactly_from_a_topic_that_was_missing(stream):
    stream.produce(b"one\n\ntwo\r\n\x00\xff\rbinary\nno newline")
    assert stream.consume() == b"one\n\ntwo\n\x00\xff\rbinary\nno newline\n"


def test_the_default_topic_and_a_cluster_that_creates_none(tinylog, make_cluster):
    env = {"TINYLOG_BROKERS": make_cluster(1, {"auto_create_topics": "false"}).brokers}
    tinylog("produce", input="hello\n", env=env)
    assert tinylog("consume", "log", "-e", env=env).stdout == "hello\n"
    assert "topic create other" in tinylog.fails("produce", "other", input="hello\n", env=env)


def test_empty_and_null_keys_stay_apart(stream):
    stream.produce(b"k\tv\tw\n\tempty key\nno key\nk\t\n", "-K", r"\t")
    assert [(r["key"], r["value"]) for r in stream.records()] == [
        ("k", "v\tw"),
        ("", "empty key"),
        (None, "no key"),
        ("k", ""),
    ]


def test_a_key_headers_and_a_partition_for_all_lines(stream):
    stream.create(partitions=3)
    stream.produce(b"a\nb\n", "-k", "", "-H", "h=1=2", "-H", "h=", "-p", 2)
    assert [(r["partition"], r["key"], r["headers"]) for r in stream.records()] == 2 * [
        (2, "", [["h", "1=2"], ["h", ""]])
    ]


def test_keys_go_where_the_java_partitioner_sends_them(stream, kcat):
    stream.create(partitions=5)
    lines = ":empty\n" + "".join(f"key{n}:value\n" for n in range(40))
    stream.produce(lines, "-K", ":")
    ours = {(r["key"], r["partition"]) for r in stream.records()}
    target = ("-b", stream.cluster.brokers, "-t", stream.topic)
    kcat("-P", *target, "-K:", "-X", "partitioner=murmur2_random", input=lines)
    records = stream.records()
    assert len(records) == 82
    assert {(r["key"], r["partition"]) for r in records} == ours


@pytest.mark.parametrize("compression", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_kcat_and_tinylog_read_each_other(stream, kcat, compression):
    target = ("-b", stream.cluster.brokers, "-t", stream.topic)
    stream.produce(numbered(0, 20_000), "-z", compression)
    kcat("-P", *target, "-z", compression, input=numbered(20_000, 40_000))
    assert stream.consume() == kcat("-C", *target, "-e", "-q").stdout_bytes == numbered(0, 40_000)


@pytest.mark.parametrize("acks", ["1", "0"])
def test_fewer_acknowledgements(stream, acks):
    stream.create()
    stream.produce(numbered(0, 100_000), "--acks", acks)
    wait_for(lambda: stream.cluster.partition(stream.topic)["high_watermark"] == 100_000, "commit")
    assert stream.consume() == numbered(0, 100_000)


def test_json_keeps_every_field(stream):
    stream.create(partitions=2)
    odd_headers = [["a\0b", None], [{"base64": "/w=="}, {"base64": "/g=="}], ["", ""]]
    records = [
        {"timestamp": 0, "key": "", "value": None, "headers": odd_headers},
        {"timestamp": -1, "key": None, "value": "é\n\u2028", "headers": []},
        {"timestamp": 2**60, "key": {"base64": "gA=="}, "value": "", "headers": []},
    ]
    stream.produce(
        json_lines(*(r | {"topic": "other", "partition": 1, "offset": 9} for r in records)),
        "--json",
    )
    assert stream.records() == [
        record | {"topic": stream.topic, "partition": 1, "offset": offset}
        for offset, record in enumerate(records)
    ]


def test_json_may_have_a_byte_order_mark_and_blank_lines(stream):
    stream.produce('\ufeff{"value": "a"}\r\n\r\n  {"value": "b"}', "--json")
    assert stream.consume() == b"a\nb\n"


def test_a_partition_that_json_names_must_exist_or_be_overridden(stream):
    line = json_lines({"partition": 7, "value": "v"})
    complaint = stream.fails("produce", "--json", input=line)
    assert "line 1: there is no partition 7" in complaint
    stream.produce(line, "--json", "--repartition")
    stream.produce(line, "--json", "-p", 0)
    assert stream.consume() == b"v\nv\n"


def test_a_bad_json_line_is_named_and_nothing_after_it_is_sent(stream):
    lines = '{"value": "a"}\n\n{"valeu": "b"}\n{"value": "c"}\n'
    complaint = stream.fails("produce", "--json", input=lines)
    assert "line 3: not a record" in complaint
    assert "1 record was acknowledged, up to line 2" in complaint
    assert stream.consume() == b"a\n"


def test_a_file_of_megabytes_is_one_record(stream, tmp_path):
    content = random.Random(0).randbytes(5 << 20)
    (tmp_path / "blob").write_bytes(content)
    stream.produce(b"", "--file", tmp_path / "blob")
    assert stream.consume("--raw", "-n", 1) == content
    assert "/dev/zero: the record does not fit" in stream.fails("produce", "--file", "/dev/zero")


@pytest.mark.parametrize("size", [4027, 1 << 20])
def test_a_record_over_the_limit_names_its_line(stream, size):
    stream.create(max_batch_bytes=4096)
    fitting = numbered(0, 5000) + b"x" * 4026 + b"\n"
    complaint = stream.fails("produce", input=fitting + b"x" * size + b"\nafter\n")
    assert "line 5002: the record does not fit in a batch of 4096 bytes" in complaint
    assert "5001 records were acknowledged" in complaint
    assert stream.consume() == fitting


def test_a_record_at_the_limit_is_sent_though_compression_would_enlarge_it(stream):
    stream.create(max_batch_bytes=4096)
    content = random.Random(0).randbytes(4026)
    stream.produce(content, "--file", "-", "-z", "gzip")
    assert stream.consume("--raw") == content


def test_slow_lines_pass_through_one_by_one_and_ctrl_c_is_quiet(stream):
    stream.create()
    producer, consumer = stream.start("produce"), stream.start("consume", "--json")
    for value in ("one", "two"):
        send(producer, f"{value}\n".encode())
        assert json.loads(consumer.stdout.readline())["value"] == value
    for process in (producer, consumer):
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")


def test_a_missing_partition_is_refused(stream):
    assert "there is no partition 1" in stream.fails("produce", "-p", 1, input="a\n")


@pytest.mark.parametrize("name", ["..", "a/b", "a b", "x" * 300])
def test_a_bad_topic_name_is_refused(tinylog, shared_cluster, name):
    assert "name" in tinylog.fails("produce", name, "-b", shared_cluster.brokers, input="a\n")


@pytest.mark.parametrize("command", ["produce", "consume"])
def test_no_reachable_node_does_not_wait_for_the_timeout(tinylog, command):
    with reserve_ports(1) as (port,):
        complaint = tinylog.fails(command, "-b", f"127.0.0.1:{port}", "--timeout", "1d")
    assert "no node is reachable" in complaint


@pytest.mark.parametrize(
    "flags",
    [
        ["-H", "no-equals-sign"],
        ["-K", ""],
        ["-k", "a", "-K", ":"],
        ["--json", "-k", "a"],
        ["--json", "-H", "a=b"],
        ["--json", "--file", "-"],
        ["--json", "--repartition", "-p", "0"],
        ["--repartition"],
    ],
)
def test_bad_usage_exits_2(tinylog, flags):
    assert "tinylog produce --help" in tinylog.fails("produce", *flags, returncode=2)


def test_a_byte_order_mark_is_kept_with_a_warning_unless_the_encoding_is_given(stream):
    run = ("produce", stream.topic, "-b", stream.cluster.brokers, "-K", ":")
    warning = stream.tinylog(*run, input="a:1\n".encode("utf-8-sig")).error_line(0)
    assert "--encoding utf-8" in warning
    stream.produce("é:2\r\n".encode("utf-16"), "-K", ":", "--encoding", "utf-16")
    refusal = stream.fails("produce", "--encoding", "utf-8", input=b"\xef\xbb\xbf3\n\xe9\n4\n")
    assert "line 2: not utf-8" in refusal
    assert stream.consume("-f", "%k=%s,").decode() == "\ufeffa=1,é=2,=3,"
    assert "--encoding utf-16" in stream.tinylog(*run, input="x".encode("utf-16")).error_line(0)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_no_byte_order_mark_is_kept_with_a_warning(stream, encoding):
    run = ("produce", stream.topic, "-b", stream.cluster.brokers)
    text = "é:1".encode(encoding)
    assert encoding in stream.tinylog(*run, input=text).error_line(0)
    stream.produce(text, "--encoding", encoding)
    assert encoding in stream.fails("produce", "--json", input='{"value": "a"}'.encode(encoding))
    assert stream.consume() == text + "\né:1\n".encode()


def test_lines_that_end_in_a_bare_cr_get_a_warning(stream):
    run = ("produce", stream.topic, "-b", stream.cluster.brokers)
    assert "carriage return" in stream.tinylog(*run, input="a\rb\r").error_line(0)
    assert stream.consume("--raw") == b"a\rb\r"


def test_json_says_how_to_write_an_object_as_a_value(stream):
    advice = stream.fails("produce", "--json", input='{"value": {"n": 1}}').split("like ")[1]
    stream.produce("{" + advice.partition(" (")[0] + "}", "--json")
    assert stream.consume() == b'{"n": 1}\n'
