"""A private network: a namespace for each node, on a bridge in the script's own new namespace.

No namespace has a name or a link to the host. The kernel removes each with its last process, so
nothing is left however the script ends.
"""

import ctypes
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from harness.nodes import ClusterError, Node

CLONE_NEWUSER, CLONE_NEWNET = 0x1000_0000, 0x4000_0000
SUBNET = "10.77.0"
CLIENTS = f"{SUBNET}.254"
PORT, PEER_PORT = 9092, 9093
FILTER = """
table ip chaos {
    chain input { type filter hook input priority 0; }
}
"""


def leave_host_network() -> None:
    """Moves this process, which must have one thread, to namespaces in which it is root."""
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER | CLONE_NEWNET):
        raise ClusterError(
            f"cannot create a user and a network namespace: {os.strerror(ctypes.get_errno())}; "
            "allow user namespaces, or run as root"
        )
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def feed(command: list[str], *lines: str) -> None:
    subprocess.run(command, input="\n".join(lines) + "\n", text=True, check=True)


class Network:
    def __init__(self, count: int, folder: Path) -> None:
        leave_host_network()
        feed(
            ["ip", "-batch", "-"],
            "link set dev lo up",
            "link add name hub type bridge",
            f"address add {CLIENTS}/24 dev hub",
            "link set dev hub up",
        )
        self.nodes = [Node(id, f"{SUBNET}.{id}", PORT, folder) for id in range(1, count + 1)]
        self.holders = [self.attach(it) for it in self.nodes]
        self.filtered: set[Node] = set()
        # The name under which new rules count the packets that they drop.
        self.label = ""

    def attach(self, node: Node) -> subprocess.Popen[bytes]:
        """Returns the process that keeps the namespace while the node is down."""
        pipe = subprocess.PIPE
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=pipe,
            stdout=pipe,
            start_new_session=True,
        )
        assert holder.stdout
        if not holder.stdout.readline():
            raise ClusterError(
                f"cannot create the namespace of node {node.id}; see the message above"
            )
        node.launcher = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        feed(
            ["ip", "-batch", "-"],
            f"link add name node{node.id} type veth peer name eth0 netns {holder.pid}",
            f"link set dev node{node.id} master hub up",
        )
        feed(
            [*node.launcher, "ip", "-batch", "-"],
            "link set dev lo up",
            f"address add {node.host}/24 dev eth0",
            "link set dev eth0 up",
        )
        feed([*node.launcher, "nft", "-f", "-"], FILTER)
        return holder

    def drop_packets(self, node: Node, senders: Iterable[str], only: str = "") -> None:
        """Drops what reaches `node` from these hosts, or the part that matches `only`."""
        self.filtered.add(node)
        packets = f"ip saddr {{ {', '.join(senders)} }} {only}"
        # The newest rule goes first, so that an earlier one cannot take all of its packets.
        rule = f'insert rule ip chaos input {packets} counter drop comment "{self.label}"'
        feed([*node.launcher, "nft", "-f", "-"], rule)

    def heal(self) -> set[str]:
        """Returns the labels of the rules that dropped a packet."""
        labels: set[str] = set()
        while self.filtered:
            nft = [*self.filtered.pop().launcher, "nft"]
            rules = subprocess.check_output([*nft, "list table ip chaos"], text=True)
            labels.update(re.findall(r'packets [1-9].* comment "(.*)"', rules))
            feed([*nft, "-f", "-"], "flush table ip chaos")
        return labels

    def close(self) -> None:
        for holder in self.holders:
            holder.communicate()
