"""Creates and deletes a benchmark's topics, on any cluster that speaks the Kafka protocol."""

import logging
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from tinylog_raft.errors import TinylogError, UnavailableError
from tinylog_raft.security.credentials import Credentials
from tinylog_raft.testing.waiting import wait_for

# librdkafka reports each refused connection, and refusals are expected here.
_SILENT = logging.Logger("librdkafka", logging.CRITICAL + 1)
_PROBE_TIMEOUT_S = 5.0
_logins: dict[str, dict[str, str]] = {}


class BenchError(TinylogError):
    pass


@dataclass(frozen=True)
class Topic:
    brokers: str
    name: str
    partitions: int


def default_config(brokers: str) -> dict[str, Any]:
    """Return the configuration of a client that has librdkafka's default settings."""
    return {"bootstrap.servers": brokers, "logger": _SILENT} | _logins.get(brokers, {})


def client_config(brokers: str) -> dict[str, Any]:
    return default_config(brokers) | {"socket.nagle.disable": True}


def log_in(brokers: str, credentials: Credentials) -> None:
    """Use these credentials for the user's cluster.

    The clusters that a benchmark starts have no security.
    """
    login = _logins[brokers] = {}
    if credentials.tls:
        login |= {"security.protocol": "SSL", "ssl.ca.location": credentials.ca_path}
    if credentials.user:
        login |= {
            "security.protocol": "SASL_SSL" if credentials.tls else "SASL_PLAINTEXT",
            "sasl.mechanism": "SCRAM-SHA-256",
            "sasl.username": credentials.user,
            "sasl.password": credentials.password.decode(errors="replace"),
        }


def new_name() -> str:
    return f"bench-{secrets.token_hex(6)}"


def metadata(brokers: str, timeout_s: float = _PROBE_TIMEOUT_S) -> Any:
    """Fetch the metadata of all topics, because asking for one by name could create it."""
    try:
        return AdminClient(client_config(brokers)).list_topics(timeout=timeout_s)
    except KafkaException:
        raise UnavailableError(
            f"no node is reachable at {brokers}; check --brokers, or run `tinylog cluster up`"
        ) from None


@contextmanager
def scratch_topic(
    brokers: str,
    partitions: int,
    replicas: int,
    config: Mapping[str, str],
    timeout_s: float = 60.0,
) -> Iterator[Topic]:
    """Create a topic, wait for a leader of each partition, and delete it afterwards."""
    topic = Topic(brokers, new_name(), partitions)
    admin = AdminClient(client_config(brokers))
    wanted = NewTopic(topic.name, partitions, replicas, config=dict(config))
    try:
        admin.create_topics([wanted], request_timeout=timeout_s)[topic.name].result()
    except KafkaException as error:
        raise BenchError(f"cannot create a topic: {error.args[0].str()}") from None
    try:
        wait_for(lambda: leaders(topic), f"leaders for {topic.name}", timeout_s)
        yield topic
    except BaseException:
        with suppress(BenchError):  # The first failure is the one to report.
            _delete(topic, min(timeout_s, _PROBE_TIMEOUT_S))
        raise
    _delete(topic, timeout_s)


def leaders(topic: Topic) -> list[str]:
    """Return the address of each partition's leader."""
    cluster = metadata(topic.brokers)
    found = cluster.topics.get(topic.name)
    ids = [p.leader for _, p in sorted(found.partitions.items())] if found else []
    if len(ids) < topic.partitions or not cluster.brokers.keys() >= set(ids):
        raise UnavailableError(f"a partition of {topic.name} has no leader")
    return [f"{cluster.brokers[node].host}:{cluster.brokers[node].port}" for node in ids]


def _delete(topic: Topic, timeout_s: float) -> None:
    admin = AdminClient(client_config(topic.brokers))
    try:
        admin.delete_topics([topic.name], request_timeout=timeout_s)[topic.name].result()
    except KafkaException as error:
        raise BenchError(f"cannot delete the topic {topic.name}: {error.args[0].str()}") from None
