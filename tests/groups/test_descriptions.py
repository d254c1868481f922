"""The answers that describe many groups."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from tinylog_raft.coordinators.groups.views import ConsumerGroupDescription, GroupDescription
from tinylog_raft.kafka import consumer_groups, groups, schemas


@pytest.mark.parametrize(
    ("module", "name"), [(groups, "DescribeGroups"), (consumer_groups, "ConsumerGroupDescribe")]
)
def test_the_event_loop_gets_a_turn_between_the_encodings_of_two_groups(monkeypatch, module, name):
    events, encode = [], schemas.encode_response

    def encode_noted(name, version, correlation_id, fields):
        events.extend(group["group_id"] for group in fields["groups"])
        return encode(name, version, correlation_id, fields)

    monkeypatch.setattr(schemas, "encode_response", encode_noted)
    broker = AsyncMock()
    broker.describe.return_value = GroupDescription("Empty", "", "", [])
    broker.describe_consumer_group.return_value = ConsumerGroupDescription("Empty", 1, 1, "", [])
    request = SimpleNamespace(
        header=SimpleNamespace(correlation_id=7),
        groups=["a", "b", "a"],
        group_ids=["a", "b", "a"],
        include_authorized_operations=False,
    )
    client = AsyncMock()
    client.budget.yield_if_spent.side_effect = lambda: events.append("turn")
    apis = groups.apis(broker, broker) if module is groups else module.apis(broker)
    [api] = (api for api in apis if api.name == name)
    asyncio.run(api.handle(request, 1, client))
    assert events == ["turn", "a", "turn", "b"]
