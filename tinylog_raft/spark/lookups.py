"""Looks up what only the Kafka protocol can tell: a topic's id, and the offset for a time."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from tinylog_raft.errors import UnauthenticatedError, UnavailableError
from tinylog_raft.spark.link import Access

T = TypeVar("T")

_ATTEMPT_S = 5.0
_TIMEOUT_S = 30.0
_PAUSE_S = 0.1


class Lookups:
    """Asks through librdkafka's admin client, and retries with a new client after a failure."""

    def __init__(self, access: Access) -> None:
        self._brokers = access.brokers
        self._notices: list[KafkaError] = []
        settings: dict[str, Any] = {
            "bootstrap.servers": access.brokers,
            "allow.auto.create.topics": False,
            "log_level": 0,
            "error_cb": self._notices.append,
        }
        if access.ca_pem is not None:
            settings |= {"security.protocol": "SSL", "ssl.ca.pem": access.ca_pem}
        if access.user:
            settings |= {
                "security.protocol": "SASL_PLAINTEXT" if access.ca_pem is None else "SASL_SSL",
                "sasl.mechanism": "SCRAM-SHA-256",
                "sasl.username": access.user,
                "sasl.password": access.password,
            }
        self._connect = partial(AdminClient, settings, logger=logging.getLogger(__name__))
        self._admin = self._connect()

    def topic_ids(self, topics: Iterable[str]) -> dict[str, str]:
        """Return the id of each topic that exists. A recreated topic has another id."""
        names = list(topics)

        def ask() -> dict[str, str]:
            ids = {}
            answers = self._admin.describe_topics(
                TopicCollection(names), request_timeout=_ATTEMPT_S
            )
            for name, answer in answers.items():
                try:
                    ids[name] = str(answer.result().topic_id)
                except KafkaException as error:
                    if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                        raise
            return ids

        return self._with_retries(ask) if names else {}

    def offsets_at(self, times: Mapping[tuple[str, int], int]) -> dict[tuple[str, int], int]:
        """Return the offset of each partition's first record at or after its time.

        A partition that has no such record is left out.
        """

        def ask() -> dict[tuple[str, int], int]:
            specs = {TopicPartition(*at): OffsetSpec.for_timestamp(ms) for at, ms in times.items()}
            answers = self._admin.list_offsets(specs, request_timeout=_ATTEMPT_S)
            found = {(at.topic, at.partition): got.result().offset for at, got in answers.items()}
            return {at: offset for at, offset in found.items() if offset >= 0}

        return self._with_retries(ask) if times else {}

    def _with_retries(self, ask: Callable[[], T]) -> T:
        deadline = time.monotonic() + _TIMEOUT_S
        while True:
            try:
                return ask()
            except KafkaException as error:
                reason = error.args[0].str()
            finally:
                self._notices.clear()
                self._admin.poll(0)
            if any(notice.code() == KafkaError._AUTHENTICATION for notice in self._notices):
                raise UnauthenticatedError(f"{self._brokers} refused the user name or password")
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"{self._brokers} did not answer over the Kafka protocol ({reason}); "
                    "see `tinylog status`"
                )
            time.sleep(_PAUSE_S)
            # Connect again. The old client may wait for a dead controller until its next refresh,
            # which is minutes away.
            self._admin = self._connect()
