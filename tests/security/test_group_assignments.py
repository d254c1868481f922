"""The assignments that a coordinator makes name no topic that their reader may not describe."""

from kafka.protocol.admin import DescribeGroupsRequest

from tests.groups.clients import first_heartbeat
from tests.kafka.wire import build
from tests.security.secured import TLS
from tinylog_raft.security.acls import under_prefix
from tinylog_raft.testing.waiting import wait_for


def test_the_classic_description_of_a_consumer_group(make_secured):
    with make_secured(size=1, without=TLS) as cluster:
        for topic in ("shop.orders", "payroll"):
            cluster.create_topic(topic, 1)
        cluster.admin.change_acls(under_prefix("restricted", "shop."))
        cluster.call("GET", "/v1/groups/shop.g", "admin")  # This creates the internal topic.
        join = first_heartbeat("shop.g", "one", [], subscribed_topic_regex=".*")
        describe = build(DescribeGroupsRequest, 5, groups=["shop.g"])
        with cluster.connect("admin") as admin, cluster.connect("restricted") as shop:
            wait_for(lambda: admin.ask(join).error_code == 0, "a member")
            [whole], [shown] = (each.ask(describe).groups[0].members for each in (admin, shop))
        assert b"payroll" in whole.member_assignment
        assert b"shop.orders" in shown.member_assignment
        assert b"payroll" not in shown.member_assignment
