import pytest


@pytest.fixture
def group(topic_name):
    return f"readers of {topic_name}"


@pytest.fixture
def topic(shared_cluster, topic_name, tinylog):
    """Four partitions, which hold the values 0 to 39: ten each, in order."""
    shared_cluster.create_topic(topic_name, partitions=4)
    lines = "".join(f'{{"partition": {n // 10}, "value": "{n}"}}\n' for n in range(40))
    tinylog("produce", topic_name, "--json", "-b", shared_cluster.brokers, input=lines)
    return topic_name
