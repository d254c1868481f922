from tests.compatibility import records
from tests.compatibility.records import CODECS, COUNT, TOTAL


def test_produce_consume_in_a_group_and_seek(shared_cluster, brokers, kcat, topic_name):
    topic = ("-b", brokers, "-t", topic_name)
    for codec in CODECS:
        lines = b"".join(value + b"\n" for _, _, value in records.records(codec))
        kcat("-P", *topic, "-z", codec, input=lines)
    assert records.stored_codecs(shared_cluster, topic_name) == CODECS
    listing = kcat("-L", "-J", *topic).json()
    assert len(listing["brokers"]) == len(listing["topics"][0]["partitions"][0]["replicas"]) == 3

    in_group = ("-b", brokers, "-G", topic_name, "-X", "auto.offset.reset=earliest", "-e")
    assert sorted(kcat(*in_group, topic_name).stdout_bytes.splitlines()) == records.VALUES
    kcat("-P", *topic, input="later\n")
    assert kcat(*in_group, topic_name).stdout == "later\n"

    # Each run of kcat began after the one before had ended, so this time is no earlier record's.
    time = kcat("-C", *topic, "-o", COUNT, "-c", 1, "-f", "%T").stdout
    since = kcat("-C", *topic, "-o", f"s@{time}", "-e", "-f", "%o\n").stdout.split()
    assert since == [str(offset) for offset in range(COUNT, TOTAL + 1)]
    queried = kcat("-Q", "-b", brokers, "-t", f"{topic_name}:0:{time}").stdout
    assert queried.split()[-1] == str(COUNT)
