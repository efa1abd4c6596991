"""What goes wrong with processes and the network, until `heal`."""

import signal
from collections.abc import Callable, Sequence

from harness.nodes import Cluster, Node

from .network import CLIENTS, PEER_PORT, Network

# The nodes come shuffled, and the first is the victim, which runs. A fault returns what it did.
Fault = Callable[[Network, Sequence[Node]], str]


def ids(nodes: Sequence[Node]) -> str:
    return ",".join(map(str, sorted(it.id for it in nodes)))


def separate(network: Network, some: Sequence[Node], rest: Sequence[Node]) -> None:
    for side, other in (some, rest), (rest, some):
        for node in side:
            network.drop_packets(node, [it.host for it in other])


def kill(_: Network, nodes: Sequence[Node]) -> str:
    nodes[0].kill()
    return f"node {nodes[0].id}"


def terminate(_: Network, nodes: Sequence[Node]) -> str:
    nodes[0].send(signal.SIGTERM)
    return f"node {nodes[0].id}"


def pause(_: Network, nodes: Sequence[Node]) -> str:
    nodes[0].send(signal.SIGSTOP)
    return f"node {nodes[0].id}"


def kill_all(_: Network, nodes: Sequence[Node]) -> str:
    for node in nodes:
        node.send(signal.SIGKILL)
    for node in nodes:
        node.kill()
    return f"nodes {ids(nodes)}"


def wipe(_: Network, nodes: Sequence[Node]) -> str:
    nodes[0].wipe()
    return f"node {nodes[0].id}"


def isolate(network: Network, nodes: Sequence[Node]) -> str:
    separate(network, nodes[:1], nodes[1:])
    network.drop_packets(nodes[0], [CLIENTS])
    return f"node {nodes[0].id} from nodes and clients"


def split(network: Network, nodes: Sequence[Node]) -> str:
    """Clients reach both sides."""
    half = len(nodes) // 2
    some, rest = nodes[:half], nodes[half:]
    separate(network, some, rest)
    return f"{ids(some)} from {ids(rest)}"


def cut_link(network: Network, nodes: Sequence[Node]) -> str:
    """The other nodes still reach both."""
    separate(network, nodes[:1], nodes[1:2])
    return f"between {ids(nodes[:2])}"


def one_way(network: Network, nodes: Sequence[Node]) -> str:
    """The victim's packets arrive, but it receives none."""
    network.drop_packets(nodes[0], [it.host for it in nodes[1:]])
    return f"node {nodes[0].id} hears no node"


def peer_port_in(network: Network, nodes: Sequence[Node]) -> str:
    """The victim's own connections work, and so do its clients'."""
    network.drop_packets(nodes[0], [it.host for it in nodes[1:]], f"tcp dport {PEER_PORT}")
    return f"no node reaches the peer port of {nodes[0].id}"


def peer_port_out(network: Network, nodes: Sequence[Node]) -> str:
    for node in nodes[1:]:
        network.drop_packets(node, [nodes[0].host], f"tcp dport {PEER_PORT}")
    return f"node {nodes[0].id} reaches no peer port"


PROCESS_FAULTS: dict[str, Fault] = {
    "kill": kill,
    "terminate": terminate,
    "pause": pause,
    "kill-all": kill_all,
    "wipe": wipe,
}
NETWORK_FAULTS: dict[str, Fault] = {
    "isolate": isolate,
    "split": split,
    "cut-link": cut_link,
    "one-way": one_way,
    "peer-port-in": peer_port_in,
    "peer-port-out": peer_port_out,
}


def heal(network: Network, cluster: Cluster) -> set[str]:
    """Returns the labels of the network's faults that dropped a packet."""
    cluster.check_alive()
    labels = network.heal()
    for node in cluster.nodes:
        node.send(signal.SIGCONT)
    cluster.launch()
    for node in cluster.nodes:
        if node.is_stopping:
            node.await_exit()
    cluster.launch()
    return labels
