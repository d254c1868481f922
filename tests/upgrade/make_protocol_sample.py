"""python -m tests.upgrade.make_protocol_sample NAME COMMIT

Saves a cluster of that commit with each of the features in `protocol_3`.
"""

import json

from tests.upgrade import making
from tests.upgrade.protocol_3 import FEATURES
from tinylog_raft.testing.waiting import wait_for


def fill(cluster, release, out):
    facts = {feature.__name__: feature(cluster, out).make() for feature in FEATURES}
    (out / "facts.json").write_text(json.dumps(facts))
    running = [node for node in cluster.nodes if node.running]
    making.save(cluster, out / "logged")
    release.start(*running)
    wait_for(lambda: all(node.admin.status()["controller"] for node in running), "a controller")
    making.force_a_snapshot(running[0].admin, running, lambda: keep_alive(cluster, out, facts))
    making.save(cluster, out / "snapshotted")


def keep_alive(cluster, out, facts):
    for feature in FEATURES:
        feature(cluster, out).keep_alive(facts[feature.__name__])


if __name__ == "__main__":
    making.make(__doc__, fill)
