"""Every request that a node serves, and in which versions."""

import itertools
from typing import Any

from tinylog_raft.broker.access_admin import AccessAdmin
from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.broker import Broker
from tinylog_raft.broker.groups import Groups
from tinylog_raft.broker.inventory import FEATURES, finalized_features
from tinylog_raft.broker.transactions import Transactions
from tinylog_raft.kafka import (
    access,
    acls,
    administration,
    consumer_groups,
    descriptions,
    elections,
    group_offsets,
    login,
    offsets,
    reassignments,
    scram_credentials,
    transaction_listings,
)
from tinylog_raft.kafka import groups as group_requests
from tinylog_raft.kafka import transactions as transaction_requests
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.fetch_sessions import SessionQuota
from tinylog_raft.kafka.routing import Routing
from tinylog_raft.kafka.schemas import API_VERSIONS, FETCH, PRODUCE
from tinylog_raft.kafka.topics import Topics
from tinylog_raft.protocol.codes import Code
from tinylog_raft.security.users import Users

# librdkafka stops compressing unless it sees Produce 0, FindCoordinator and Fetch 10.
_WITHOUT_SCHEMA = {
    PRODUCE: ("Produce", (0, 13)),
    FETCH: ("Fetch", (4, 18)),
}


class ApiRegistry:
    def __init__(
        self,
        broker: Broker,
        admin: ClusterAdmin,
        topics: Topics,
        groups: Groups,
        users: Users | None,
    ) -> None:
        self._broker = broker
        self.users = users
        self.routing = Routing(broker.cluster)
        self.session_quota = SessionQuota()
        self.connection_numbers = itertools.count(1)
        transactions = Transactions(broker, groups.requests)

        def access_admin(client: RequestContext) -> AccessAdmin | None:
            return AccessAdmin(broker.cluster, admin, users, client.rights) if users else None

        apis = [
            Api(2, "ListOffsets", 1, 11, self._list_offsets),
            Api(3, "Metadata", 0, 13, topics.metadata),
            Api(API_VERSIONS, "ApiVersions", 0, 5, self._api_versions),
            Api(19, "CreateTopics", 2, 7, topics.create),
            Api(20, "DeleteTopics", 1, 6, topics.delete),
            Api(23, "OffsetForLeaderEpoch", 2, 4, self._offset_for_leader_epoch),
            *administration.apis(broker, admin, topics.configs),
            *descriptions.apis(broker, admin),
            *reassignments.apis(broker.cluster, admin),
            *elections.apis(broker, admin),
            *group_requests.apis(groups, transactions),
            *consumer_groups.apis(groups),
            *group_offsets.apis(groups, transactions, broker.cluster, self.routing),
            *transaction_requests.apis(transactions, broker.cluster),
            *transaction_listings.apis(broker, transactions),
            *acls.apis(access_admin),
            *scram_credentials.apis(access_admin),
        ]
        self.apis = {api.key: access.guarded(api) for api in apis}
        served = _WITHOUT_SCHEMA | {api.key: (api.name, (api.lowest, api.highest)) for api in apis}
        if users:  # Each connection serves these itself, with its own `Login`.
            served |= login.REQUESTS
        self.versions = {key: versions for key, (_, versions) in served.items()}

    def advertisement(self, code: int) -> Fields:
        served = [
            {"api_key": key, "min_version": lowest, "max_version": highest}
            for key, (lowest, highest) in sorted(self.versions.items())
        ]
        return {"error_code": code, "api_keys": served}

    async def _api_versions(self, request: Any, version: int, client: RequestContext) -> Fields:
        if (request.cluster_id is None) != (request.node_id == -1):
            return {"error_code": Code.INVALID_REQUEST}
        # The client says which node it expects, since another may have got its address (KIP-1242).
        cluster = self._broker.cluster
        expected = request.cluster_id, request.node_id
        if request.cluster_id is not None and expected != (cluster.state.cluster_id, cluster.me):
            return {"error_code": Code.REBOOTSTRAP_REQUIRED}
        epoch, finalized = finalized_features(self._broker)
        return self.advertisement(Code.NONE) | {
            "supported_features": [
                {"name": name, "min_version": 1, "max_version": level}
                for name, (level, _) in FEATURES.items()
            ],
            "finalized_features_epoch": epoch,
            "finalized_features": [
                {"name": name, "min_version_level": level, "max_version_level": level}
                for name, level in finalized.items()
            ],
        }

    async def _list_offsets(self, request: Any, version: int, client: RequestContext) -> Fields:
        return await offsets.list_offsets(self._broker, request, version, client)

    async def _offset_for_leader_epoch(
        self, request: Any, version: int, client: RequestContext
    ) -> Fields:
        return await offsets.offset_for_leader_epoch(self._broker, request, client.budget)
