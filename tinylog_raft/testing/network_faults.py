"""The faults of a verify run that cut or degrade links, by means of the proxy."""

import itertools
import time

from tinylog_raft.testing.history import Fault
from tinylog_raft.testing.injection import Injection, names
from tinylog_raft.testing.node import Node
from tinylog_raft.testing.proxy import CLIENTS, Link

FLAP_S = 2.0
LOSS = 0.2


def isolate(run: Injection) -> None:
    node = run.victim()
    run.announce(Fault("isolate", f"{node.name} from everyone"))
    _cut(run, [*_with_peers(run, node), (node.address, CLIENTS), (CLIENTS, node.address)])


def cut_from_peers(run: Injection) -> None:
    """Clients still reach the node, so it must refuse their writes and send them elsewhere."""
    node = run.victim()
    run.announce(Fault("cut from peers", node.name))
    _cut(run, _with_peers(run, node))


def cut_outward(run: Injection) -> None:
    node = run.victim()
    run.announce(Fault("one-way cut", f"{node.name} cannot send to its peers"))
    _cut(run, [(node.address, other.address) for other in run.others(node)])


def cut_inward(run: Injection) -> None:
    node = run.victim()
    run.announce(Fault("one-way cut", f"{node.name} cannot hear its peers"))
    _cut(run, [(other.address, node.address) for other in run.others(node)])


def cut_from_controller(run: Injection) -> None:
    controller, node = run.controller_and_another()
    run.announce(Fault("cut from controller", f"{node.name} from {controller.name}"))
    _cut(run, _both_ways([node], [controller]))


def cut_from_clients(run: Injection) -> None:
    node = run.victim()
    run.announce(Fault("cut from clients", f"{node.name} cannot answer clients"))
    _cut(run, [(node.address, CLIENTS)])


def split(run: Injection) -> None:
    """Split the nodes into two sides. Often some other nodes still reach both sides."""
    first = run.victim()
    others = run.others(first)
    nodes = [first, *run.rng.sample(others, len(others))]
    border = run.rng.randint(1, len(nodes) // 2)
    left, right = nodes[:border], nodes[border : run.rng.randint(border + 1, len(nodes))]
    run.announce(Fault("split", f"{names(left)} from {names(right)}"))
    _cut(run, _both_ways(left, right))


def isolate_then_kill(run: Injection) -> None:
    """Let a lagging replica return just as the leader dies. It must not win the election."""
    leader = run.victim()
    laggard = run.rng.choice(run.others(leader))
    run.announce(Fault("isolate and kill", f"{laggard.name}, then {leader.name}"))
    run.proxy.cut(_with_peers(run, laggard))
    run.hold()
    run.cluster.kill([leader])
    run.proxy.reset_connections()
    run.proxy.heal()
    run.hold()
    leader.start()


def flap(run: Injection) -> None:
    _, node = run.controller_and_another()
    run.announce(Fault("flapping follower", f"{node.name}, {FLAP_S:g}s off and {FLAP_S:g}s on"))
    is_over = run.timer()
    while not is_over():
        run.proxy.cut(_with_peers(run, node))
        time.sleep(FLAP_S)
        run.proxy.heal()
        time.sleep(FLAP_S)


def lose_packets(run: Injection) -> None:
    _, node = run.controller_and_another()
    run.announce(Fault("lossy follower", f"{node.name}, {LOSS:.0%} loss to and from its peers"))
    run.proxy.lose(_with_peers(run, node), LOSS)
    run.hold()
    run.proxy.heal()


def _cut(run: Injection, links: list[Link]) -> None:
    run.proxy.cut(links)
    run.hold()
    # A reset closes the connections of healthy links too, which is a second fault.
    if run.rng.random() < 0.5 and not run.is_measured:
        run.proxy.reset_connections()
    run.proxy.heal()


def _with_peers(run: Injection, node: Node) -> list[Link]:
    return _both_ways([node], run.others(node))


def _both_ways(left: list[Node], right: list[Node]) -> list[Link]:
    pairs = [*itertools.product(left, right), *itertools.product(right, left)]
    return [(source.address, target.address) for source, target in pairs]
