import pytest

from tests.cli.streaming import Stream, json_lines, numbered


@pytest.fixture
def stream(tinylog, shared_cluster, topic_name):
    return Stream(tinylog, shared_cluster, topic_name)


@pytest.fixture
def thirty(stream):
    """Record n has the value n, and is n seconds past 1970."""
    stream.produce(
        json_lines(*({"value": f"{n}", "timestamp": n * 1000} for n in range(30))), "--json"
    )
    return stream


def test_offsets_select_within_a_batch(thirty):
    for offset, first, end in [
        ("start", 0, 30),
        ("end", 30, 30),
        ("27", 27, 30),
        ("30", 30, 30),
        ("-1", 29, 30),
        ("-99", 0, 30),
        ("10:20", 10, 20),
        ("25:99", 25, 30),
        ("@1970-01-01T00:00:12.5Z", 13, 30),
        ("@-1h", 30, 30),
    ]:
        assert thirty.consume("-o", offset) == numbered(first, end), offset


def test_formats_and_counts(thirty):
    assert thirty.consume("--raw", "-n", 3) == b"012"
    assert thirty.consume("-n", 0) == b""
    assert thirty.consume("-o", 29, "-f", r"%t %p %o %T [%k] %s\n") == (
        f"{thirty.topic} 0 29 29000 [] 29\n".encode()
    )


@pytest.mark.parametrize("flags", [("-o", "28:32"), ("-o", 28, "-n", 4)])
def test_a_range_or_a_count_waits_for_its_records_and_then_ends(thirty, flags):
    consumer = thirty.start("consume", *flags)
    assert consumer.stdout.readline() == b"28\n"
    thirty.produce(numbered(30, 40))
    assert (consumer.stdout.read(), consumer.wait()) == (numbered(29, 32), 0)


def test_the_end_is_the_one_at_the_start(stream):
    stream.produce(numbered(0, 300_000))
    consumer = stream.start("consume", "-e")
    first_line = consumer.stdout.readline()
    stream.produce(b"late\n")
    assert first_line + consumer.stdout.read() == numbered(0, 300_000)


def test_each_partition_is_read_in_order(stream):
    stream.create(partitions=7)
    stream.produce("".join(f"{n % 50}:{n}\n" for n in range(100_000)), "-K", ":")
    rows = [tuple(map(int, row.split())) for row in stream.consume("-f", r"%p %s\n").splitlines()]
    assert sorted(value for _, value in rows) == list(range(100_000))
    assert sorted(rows, key=lambda row: row[0]) == sorted(rows)
    assert stream.consume("-p", 3).split() == [b"%d" % value for p, value in rows if p == 3]


def test_an_offset_or_a_partition_out_of_range_is_refused(thirty):
    assert "from 0 (the start) to 30 (the end)" in thirty.fails("consume", "-o", 31)
    assert "there is no partition 1" in thirty.fails("consume", "-p", 1)


def test_a_missing_topic_is_refused_and_not_created(stream):
    assert stream.topic in stream.fails("consume", "--timeout", "1d")
    assert stream.topic not in [topic["name"] for topic in stream.cluster.admin.topics()]


def test_deleting_the_topic_ends_a_follower(thirty):
    consumer = thirty.start("consume", "--timeout", "1d")
    assert consumer.stdout.readline() == b"0\n"
    thirty.cluster.admin.delete_topic(thirty.topic)
    assert consumer.wait() == 1
    assert b"was deleted" in consumer.stderr.read()


def test_a_closed_pipe_ends_an_idle_follower_quietly(thirty):
    consumer = thirty.start("consume")
    assert consumer.stdout.readline() == b"0\n"
    consumer.stdout.close()
    assert (consumer.wait(), consumer.stderr.read()) == (141, b"")
