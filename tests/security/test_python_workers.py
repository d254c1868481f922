import pytest

from tinylog_raft import AccessDeniedError, Client


def test_subscriptions_and_transactions_use_the_clients_own_credentials(secured, topic_name):
    def copy_as(role):
        with (
            Client(secured.brokers, **secured.arguments(role)) as log,
            log.subscribe(topic_name, group=topic_name, auto_commit=False) as records,
        ):
            record = next(records)
            with log.transaction(topic_name, subscription=records) as tx:
                tx.append(topic_name, record.value + b"!")
            return next(records).value

    with Client(secured.brokers, **secured.arguments("write")) as log:
        log.append(topic_name, "a")
    with pytest.raises(AccessDeniedError):
        copy_as("read")
    assert copy_as("write") == b"a!"
