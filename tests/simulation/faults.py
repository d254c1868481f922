"""What can go wrong. Each fault starts something, and returns what ends it."""

from tests.simulation.cluster import TOPIC
from tests.simulation.network import RECORDS
from tinylog_raft.core.messages import Propose
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.replication.messages import (
    LogEndReports,
    ReplicaFetchRequest,
    ReplicaFetchResponse,
)


def _others(sim, node):
    return [other for other in sim.nodes if other is not node]


def _some_partition(sim):
    """The topic's first, or just as often the group's. With transactions, it is any partition."""
    if sim.checker.transactions.coordinator_logs:
        return sim.partition(sim.rng.randrange(len(sim.partition_ids)))
    group = sim.checker.group
    if group and sim.rng.random() < 0.5:
        return sim.checker.state.partitions[group.history.id]
    return sim.partition()


def _end_barriers(sim, barriers):
    late = sim.rng.random() < 0.4  # As a TCP connection delivers what it was holding.
    return lambda: [barrier.release() if late else barrier.lift() for barrier in barriers]


def _restart(nodes):
    def restart():
        for node in nodes:
            node.spare()
            node.start()

    return restart


def _staggered_restart(sim, nodes):
    return lambda: [sim.clock.after(sim.rng.expovariate(2), node.start) for node in nodes]


def process_crash(sim, node):
    node.crash()
    return _restart([node])


def crash_inside_a_disk_operation(sim, node):
    node.die_within(sim.rng.randrange(6), sim.rng.choice([node.crash, node.lose_power]))
    return _restart([node])


def crash_during_recovery(sim, node):
    node.lose_power()
    node.die_within(sim.rng.randrange(10), sim.rng.choice([node.crash, node.lose_power]))
    return node.start


def power_loss(sim, node):
    node.lose_power()
    return node.start


def crash_of_all(sim, node):
    for each in sim.nodes:
        each.crash()
    return _staggered_restart(sim, sim.nodes)


def crash_of_all_and_power_loss_of_one(sim, node):
    restart = crash_of_all(sim, node)
    node.lose_power()
    return restart


def power_loss_of_all(sim, node):
    for each in sim.nodes:
        each.lose_power()
    return _staggered_restart(sim, sim.nodes)


def clean_stop(sim, node):
    node.stop()

    def start_once_stopped():
        if node.core and node.core.shutdown:
            sim.clock.after(0.1, start_once_stopped)
        else:
            node.start()

    return start_once_stopped


def pause(sim, node):
    node.pause()
    return node.resume


def two_way_partition(sim, node):
    side = [node, *(other for other in _others(sim, node) if sim.rng.random() < 0.2)]
    rest = [other for other in sim.nodes if other not in side]
    return _end_barriers(sim, sim.network.cut(side, rest))


def one_way_partition(sim, node):
    others = [other for other in _others(sim, node) if sim.rng.random() < 0.7]
    ends = ([node], others) if sim.rng.random() < 0.5 else (others, [node])
    return _end_barriers(sim, [sim.network.block(*ends)])


def stalled_records(sim, node):
    others = [other for other in _others(sim, node) if sim.rng.random() < 0.7]
    return _end_barriers(sim, sim.network.cut([node], others, RECORDS))


def stalled_metadata(sim, node):
    barrier = sim.network.block(None, [node], matches=lambda m: not isinstance(m, RECORDS))
    return _end_barriers(sim, [barrier])


def late_messages_of_one_kind(sim, node):
    kind = sim.rng.choice([Propose, LogEndReports, ReplicaFetchRequest, ReplicaFetchResponse])
    return sim.network.block([node], None, kind).release


def needless_failover(sim, node):
    partition = _some_partition(sim)
    sim.submit(node, commands.Resign(partition.id, partition.epoch))
    return lambda: None


def unreliable_network(sim, node):
    network, choose = sim.network, sim.rng.choice
    network.loss, network.duplication = choose([0, 0.05, 0.3]), choose([0, 0.2])
    network.jitter_s = choose([0, 0.01, 0.1])

    def calm():
        network.loss = network.duplication = network.jitter_s = 0.0

    return calm


def lossy_node(sim, node):
    sim.network.lossy = node
    return lambda: setattr(sim.network, "lossy", None)


def distant_node(sim, node):
    sim.network.distant = node
    return lambda: setattr(sim.network, "distant", None)


def flap(sim, node, period_s):
    """Cut it from the others for `period_s`, and mend that for as long, over and over."""
    is_over = False

    def cut():
        if not is_over and sim.heals == heals:
            sim.clock.after(period_s, _end_barriers(sim, sim.network.cut([node], None)))
            sim.clock.after(2 * period_s, cut)

    def end():
        nonlocal is_over
        is_over = True

    heals = sim.heals
    cut()
    return end


def flapping_node(sim, node):
    return flap(sim, node, sim.rng.choice([0.1, 0.4, 1.0]))


def clock_drift(sim, node):
    node.clock_rate = sim.rng.choice([0.3, 0.7, 1.5, 3.0])
    return lambda: setattr(node, "clock_rate", 1.0)


def stepped_date(sim, node):
    """On one node or on all. In half of the cases, a restart or a reboot comes with the step."""
    nodes = sim.rng.choice([[node], [node], list(sim.nodes)])
    error_s = sim.rng.choice([-1, 1]) * sim.rng.choice([1.0, 3600.0, 9e8])
    for each in nodes:
        each.date_error_s = error_s
    if restart := sim.rng.choice([None, None, process_crash, power_loss]):
        sim.clock.after(0.1, restart(sim, node))
    return lambda: [setattr(each, "date_error_s", 0.0) for each in nodes]


def slow_disk(sim, node):
    node.disk_delay_s = sim.rng.choice([0.05, 0.4])
    return lambda: setattr(node, "disk_delay_s", 0.002)


def slow_writes(sim, node):
    node.disk.write_delay_s = sim.rng.choice([0.02, 0.05, 0.3])
    return lambda: setattr(node.disk, "write_delay_s", 0.0)


def hung_disk(sim, node):
    node.disk_is_hung = True
    return lambda: setattr(node, "disk_is_hung", False)


def full_disk(sim, node):
    node.disk.is_full = True
    return lambda: setattr(node.disk, "is_full", False)


def failed_fsync(sim, node):
    node.disk.failing_syncs = 1

    def restart_if_it_struck():
        node.disk.failing_syncs = 0
        if node.store and node.store.failed:
            sim.rng.choice([node.crash, node.lose_power])()
            node.start()

    return restart_if_it_struck


def flipped_bit(sim, node):
    logs = "/data/logs"
    paths = [
        f"{logs}/{directory}/{name}"
        for directory in (node.disk.names(logs) if "logs" in node.disk.names("/data") else ())
        for name in node.disk.names(f"{logs}/{directory}")
        if node.disk.size(f"{logs}/{directory}/{name}")
    ]
    segments = [path for path in paths if path.endswith(".log")]
    if segments:
        path = sim.rng.choice(sim.rng.choice([paths, segments, segments[-1:]]))
        size = node.disk.size(path)
        at = sim.rng.randrange(min(size, sim.rng.choice([122, size])))
        sim.flip_bit(node, path, at, sim.rng.randrange(8))
    return lambda: None


def changed_settings(sim, node):
    settings = sim.checker.state.topics[TOPIC].settings
    fields = {"fsync": sim.rng.choice(["auto", "always", "never"])}
    if settings.commit == "isr" and sim.rng.random() < 0.7:
        fields = {"min_isr": sim.rng.randint(1, len(sim.partition().replicas))}
    if sim.rng.random() < 0.3:
        fields = {"retention": sim.rng.choice([None, 500, 3000])}
    sim.submit(node, commands.AlterTopic(TOPIC, bytes(16), fields))
    return lambda: None


def another_topic_comes_and_goes(sim, node):
    uuid = sim.rng.randbytes(16)
    sim.submit(node, commands.CreateTopic("other", uuid, Settings()))
    return lambda: sim.submit(sim.rng.choice(sim.nodes), commands.DeleteTopic("other", uuid))


def a_node_joins(sim, node):
    if len(sim.nodes) < 7:
        sim.membership.join()
    return lambda: None


def a_node_leaves(sim, node):
    sim.membership.leave(node, via=sim.rng.choice(sim.nodes))
    return lambda: None


def a_node_dies_for_good(sim, node):
    if sim.membership.destroy(node):
        return lambda: sim.submit(sim.rng.choice(sim.nodes), commands.Leave(node.id, False))
    return lambda: None


def a_disk_is_wiped(sim, node):
    if sim.membership.destroy(node):
        return lambda: sim.membership.join(node.address)
    return lambda: None


def changed_replicas(sim, node):
    fields = {"replicas": sim.rng.choice([None, 1, 2, 3, 3, 4]), "min_isr": None}
    sim.submit(node, commands.Reshape(TOPIC, bytes(16), fields))
    return lambda: None


def needless_move(sim, node):
    partition, members = _some_partition(sim), list(sim.checker.state.members)
    target = sim.rng.sample(members, min(len(partition.former or partition.replicas), len(members)))
    target = partition.former if partition.former and sim.rng.random() < 0.5 else tuple(target)
    if sim.rng.random() < 0.6:
        sim.submit(node, commands.Move(partition.id, partition.version, target))
    else:  # An operator asks for it, and may soon cancel it.
        sim.submit(node, commands.Reassign(partition.id, target))
        if sim.rng.random() < 0.5:
            cancellation = commands.Reassign(partition.id, None)
            sim.clock.after(sim.rng.random() / 2, sim.submit, node, cancellation)
    return lambda: None


def interrupted_move(sim, node):
    """Another fault strikes just as the move reaches one of its steps."""
    seen, is_over = _some_partition(sim), False
    key, steps = seen.id, iter(range(sim.rng.randrange(3)))
    fault = sim.rng.choice([process_crash, power_loss, pause, two_way_partition, stalled_metadata])

    def strike(partition):
        involved = [sim.nodes[n - 1] for n in (*partition.replicas, *partition.target)]
        victim = sim.rng.choice([sim.leader(), sim.controller(), *involved]) or node
        if not is_over:
            sim.counts["moves interrupted at a step"] += 1
            sim.clock.after(sim.rng.choice([0.05, 0.5, 2.0]), fault(sim, victim))

    def watch(state):
        nonlocal seen
        before, seen = seen, state.partitions[key]
        is_step = (before.target, before.former) != (seen.target, seen.former)
        if is_step and next(steps, None) is None:
            sim.clock.after(sim.rng.choice([0, 0.002, 0.01]), strike, seen)
            return True
        return is_over

    def end():
        nonlocal is_over
        is_over = True

    sim.membership.watchers.append(watch)
    sim.rng.choice([needless_move, needless_move, changed_replicas, a_node_leaves])(sim, node)
    return end


MEMBERSHIP_FAULTS = {
    fault.__name__: fault
    for fault in (
        a_node_joins,
        a_node_leaves,
        a_node_dies_for_good,
        a_disk_is_wiped,
        changed_replicas,
        needless_move,
        interrupted_move,
    )
}
FAULTS = MEMBERSHIP_FAULTS | {
    fault.__name__: fault
    for fault in (
        process_crash,
        crash_inside_a_disk_operation,
        crash_during_recovery,
        power_loss,
        crash_of_all,
        crash_of_all_and_power_loss_of_one,
        power_loss_of_all,
        clean_stop,
        pause,
        two_way_partition,
        one_way_partition,
        stalled_records,
        stalled_metadata,
        late_messages_of_one_kind,
        needless_failover,
        unreliable_network,
        lossy_node,
        distant_node,
        flapping_node,
        clock_drift,
        stepped_date,
        slow_disk,
        slow_writes,
        hung_disk,
        full_disk,
        failed_fsync,
        flipped_bit,
        changed_settings,
        another_topic_comes_and_goes,
    )
}
