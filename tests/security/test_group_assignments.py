"""The assignments that a coordinator makes name no topic that their reader may not describe."""

from kafka.protocol.admin import DescribeGroupsRequest
from kafka.protocol.consumer import SyncGroupRequest

from tests.groups.clients import first_heartbeat, join
from tests.kafka.wire import build
from tests.security.secured import TLS
from tinylog_raft.protocol.fields import array, string
from tinylog_raft.security.acls import under_prefix
from tinylog_raft.testing.waiting import wait_for


def test_the_classic_requests_in_a_consumer_group(make_secured):
    with make_secured(size=1, without=TLS) as cluster:
        for topic in ("shop.orders", "payroll"):
            cluster.create_topic(topic, 1)
        cluster.admin.change_acls(under_prefix("restricted", "shop."))
        cluster.call("GET", "/v1/groups/shop.g", "admin")  # This creates the internal topic.
        beat = first_heartbeat("shop.g", "one", [], subscribed_topic_regex=".*")
        describe = build(DescribeGroupsRequest, 5, groups=["shop.g"])
        with cluster.connect("admin") as admin, cluster.connect("restricted") as shop:
            wait_for(lambda: admin.ask(beat).error_code == 0, "a member")
            [whole], [shown] = (each.ask(describe).groups[0].members for each in (admin, shop))
            for topic in ("shop.news", "bonuses"):
                cluster.create_topic(topic, 2)
            offer = b"\0\0" + array([string("shop.news"), string("bonuses")])
            protocols = [{"name": "range", "metadata": offer}]
            narrow = first_heartbeat("shop.g", "one", ["payroll"])
            assert admin.ask(narrow).error_code == 0
            joined = shop.ask(join("shop.g", protocol_type="consumer", protocols=protocols))
            member = {"member_id": joined.member_id, "generation_id": joined.generation_id}
            told = shop.ask(build(SyncGroupRequest, 3, group_id="shop.g", assignments=[], **member))
        assert (b"shop.news" in told.assignment, b"bonuses" in told.assignment) == (True, False)
        assert b"payroll" in whole.member_assignment
        assert b"shop.orders" in shown.member_assignment
        assert b"payroll" not in shown.member_assignment
