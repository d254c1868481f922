"""Every version of every Kafka request, with and without each ACL that it needs."""

import pytest

from tests.compatibility.java import apache_kafka
from tests.kafka import wire
from tests.security.kafka_corners import try_corners
from tests.security.kafka_rights import (
    BEFORE_LOGIN,
    DENIALS,
    RESOURCES,
    ROWS,
    USER,
    key_of,
    prepare,
    try_all,
)
from tests.security.secured import TLS, log_in

# Kafka's clients then log in with PLAIN, and each password is the user's name.
STANDARD_AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:admin;User:ANONYMOUS",
    "listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
    "inter.broker.listener.name": "PLAINTEXT",
    "sasl.enabled.mechanisms": "PLAIN",
    "sasl.mechanism.inter.broker.protocol": "PLAIN",
    "listener.name.plaintext.plain.sasl.jaas.config": (
        "org.apache.kafka.common.security.plain.PlainLoginModule required "
        f'username="admin" password="admin" user_admin="admin" user_{USER}="{USER}";'
    ),
}


def versions_of(connection):
    served = connection.ask(wire.api_versions()).api_keys
    return {api.api_key: range(api.min_version, api.max_version + 1) for api in served}


@pytest.fixture
def node(make_secured):
    with (
        make_secured(size=1, without=TLS) as cluster,
        cluster.connect("admin") as admin,
        cluster.connect(USER) as user,
    ):
        yield admin, user


def test_every_request_has_a_row_and_needs_just_its_rights(node):
    versions = versions_of(node[0])
    assert {key_of(row) for row in ROWS} == versions.keys() - BEFORE_LOGIN
    prepare(node[0])
    for row, case, version, unmet, codes, is_listed in try_all(*node, versions):
        expected = set()
        if unmet and not row.lists:
            is_idempotence = row.api == "InitProducerId" and unmet == "write topic"
            expected = {RESOURCES["cluster" if is_idempotence else unmet.split()[1]][2]}
        assert DENIALS.intersection(codes) == expected, (row.api, row.needs, version, case)
        assert is_listed == bool(row.lists and not unmet), (row.api, version, case)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_the_answers_are_those_of_kafkas_standard_authorizer(kafka_jars, node, tmp_path):
    def answers(admin, user):
        prepare(admin)
        return try_corners(admin, user) | {
            (row.api, row.needs, row.since, row.lists, case, version): (
                codes if unmet else DENIALS.intersection(codes),
                is_listed,
            )
            for row, case, version, unmet, codes, is_listed in try_all(admin, user, versions)
        }

    versions = versions_of(node[0])
    with (
        apache_kafka(tmp_path, STANDARD_AUTHORIZER) as address,
        wire.Connection(address) as admin,
        wire.Connection(address) as user,
    ):
        assert log_in(admin, "admin", "admin").error_code == 0
        assert log_in(user, USER, USER).error_code == 0
        theirs = answers(admin, user)
    ours = answers(*node)
    differences = [
        f"{c}: {theirs[c]} from Kafka, not {ours[c]}" for c in ours if theirs[c] != ours[c]
    ]
    assert not differences, "\n".join(differences)
