"""A member's pattern matches only the topics that its user may describe."""

from tests.groups.clients import describe_consumer_group, first_heartbeat, heartbeat
from tests.security.secured import TLS
from tinylog_raft.security.acls import Acl, under_prefix
from tinylog_raft.testing.waiting import wait_for


def test_a_hidden_topic_has_no_effect_on_the_group(make_secured):
    def join(member):
        return shop.ask(first_heartbeat("shop.g", member, [], subscribed_topic_regex=".*orders"))

    def beat(member, epoch):
        return shop.ask(heartbeat("shop.g", member, epoch))

    with make_secured(size=1, without=TLS) as cluster:
        cluster.create_topic("bank.orders", 2)
        cluster.admin.change_acls(under_prefix("restricted", "shop."))
        cluster.call("GET", "/v1/groups/shop.g", "admin")  # This creates the internal topic.
        with cluster.connect("restricted") as shop:
            first = wait_for(lambda: (got := join("one")).error_code == 0 and [got], "a member")[0]
            second = join("two")
            # A client does not confirm giving up a partition that it was never told of.
            assert beat("one", first.member_epoch).member_epoch == second.member_epoch
            assert shop.ask(describe_consumer_group("shop.g")).groups[0].group_state == "Stable"
            cluster.admin.change_acls([Acl("restricted", "topic", "bank.orders", "read")])
            for member in ("one", "two"):
                [topic] = beat(member, second.member_epoch).assignment.topic_partitions
                assert len(topic.partitions) == 1
