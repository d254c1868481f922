"""The same requests go to Apache Kafka and to tinylog. The docs must list every difference."""

import re
from pathlib import Path

import pytest

from tests.compatibility.broker import Broker
from tests.compatibility.java import apache_kafka
from tests.compatibility.script import PARTS

PAGE = Path(__file__).parents[2] / "docs" / "kafka.md"


def run_script(address):
    with Broker(address) as broker:
        answers = [answer for part in PARTS for answer in part(broker)]
    assert len(dict(answers)) == len(answers), "two cases share a name"
    return dict(answers)


def documented_differences():
    rows = re.findall(r"^\| ([^|]+) \| `([^`]+)` \| `([^`]+)` \|", PAGE.read_text(), re.MULTILINE)
    return {case: (kafka, tinylog) for case, kafka, tinylog in rows}


@pytest.mark.long
@pytest.mark.timeout(400)
def test_answers_differ_only_as_documented(kafka_jars, make_cluster, tmp_path):
    with apache_kafka(tmp_path) as address:
        theirs = run_script(address)
    ours = run_script(make_cluster(size=1).brokers)
    differences = {case: (theirs[case], ours[case]) for case in ours if theirs[case] != ours[case]}
    assert differences == documented_differences()
