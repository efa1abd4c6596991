"""The processes of a cluster.

A node keeps its addresses, its data and its log from one start to the next. The kernel ends it with
the thread that started it, so start nodes from the main thread.
"""

import http.client
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from . import wire
from .workspace import environment_without

TIMEOUT = 90
# From one node's port for clients to the next one's. Peers, metrics and Redis take the three after.
PORT_STRIDE = 10
# What a node logs when it wins an election.
ELECTED = "this node is now the controller"


class ClusterError(Exception):
    """The cluster did not do what it should."""


class Node:
    def __init__(self, id: int, host: str, port: int, folder: Path) -> None:
        self.id, self.host, self.port = id, host, port
        self.address, self.peer_address = f"{host}:{port}", f"{host}:{port + 1}"
        self.data, self.log = folder / f"node-{id}", folder / f"node-{id}.log"
        # What the binary runs under, and the flags of this node alone.
        self.launcher: list[str] = []
        self.flags: list[str] = []
        self.process: subprocess.Popen[bytes] | None = None
        self.is_stopping = self.is_paused = False
        # The operator keeps it down, so `Cluster.launch` leaves it out.
        self.is_held = False
        # The operator expects it to exit by itself, and deals with that.
        self.may_exit = False

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def launch(self, serve: Sequence[str]) -> None:
        command = [*self.launcher, "setpriv", "--pdeathsig", "KILL", *serve, *self.flags]
        command += ["--node-id", str(self.id), "--data-dir", str(self.data)]
        command += ["--listen", self.address]
        command += ["--metrics-listen", f"{self.host}:{self.port + 2}"]
        environment = environment_without("CORELOG_")
        with self.log.open("a") as log:
            # In a session of its own, Ctrl-C reaches the script alone.
            self.process = subprocess.Popen(
                command, env=environment, stderr=log, start_new_session=True
            )

    def send(self, how: signal.Signals) -> None:
        if self.process:
            self.is_stopping |= how == signal.SIGTERM
            if how in (signal.SIGSTOP, signal.SIGCONT):
                self.is_paused = how == signal.SIGSTOP
            self.process.send_signal(how)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process, self.is_stopping, self.is_paused = None, False, False

    def wipe(self) -> None:
        self.kill()
        shutil.rmtree(self.data)

    def await_exit(self) -> None:
        """After SIGTERM, which ends a process directly if it comes before the handler."""
        if self.process:
            try:
                status = self.process.wait(TIMEOUT)
            except subprocess.TimeoutExpired:
                raise self.error(f"still runs {TIMEOUT} s after SIGTERM") from None
            if status not in (0, -signal.SIGTERM) and not self.may_exit:
                raise self.error(f"ended with {status} after SIGTERM")
        self.kill()

    def check_alive(self) -> None:
        if self.process and not (self.is_running or self.is_stopping or self.may_exit):
            raise self.error(f"ended by itself, with {self.process.returncode}")

    def error(self, what: str) -> ClusterError:
        last = "\n".join(self.log.read_text(errors="replace").splitlines()[-10:])
        return ClusterError(f"node {self.id} {what}. The end of {self.log}:\n{last}")

    def get(self, path: str, timeout: float = 5) -> tuple[int, str]:
        with closing(http.client.HTTPConnection(self.host, self.port + 2, timeout)) as server:
            server.request("GET", path)
            response = server.getresponse()
            return response.status, response.read().decode()

    def is_ready(self) -> bool:
        """Does not wait for a node that is paused or isolated."""
        with suppress(OSError, http.client.HTTPException):
            return self.is_running and not self.is_paused and self.get("/ready", 0.5)[0] == 200
        return False

    def unready(self) -> str | None:
        return None if self.is_ready() else f"node {self.id} is not ready"

    def metrics(self) -> dict[str, float]:
        """Each sample, by its name and labels."""
        lines = self.get("/metrics")[1].splitlines()
        samples = (it.rsplit(" ", 1) for it in lines if it and not it.startswith("#"))
        return {name: float(value) for name, value in samples}

    def save_state(self) -> None:
        """Writes its metrics beside its log, and its threads' stacks too if gdb is installed."""
        with self.log.with_suffix(".state").open("w") as state:
            with suppress(OSError, http.client.HTTPException):
                print(self.get("/metrics")[1], file=state, flush=True)
            if self.process and self.is_running and shutil.which("gdb"):
                command = ["gdb", "--batch", "-p", str(self.process.pid)]
                with suppress(subprocess.TimeoutExpired):
                    command += ["-ex", "thread apply all backtrace"]
                    subprocess.run(command, stdout=state, stderr=state, timeout=TIMEOUT)

    def connect(self, timeout: float = TIMEOUT) -> closing[wire.Connection]:
        return closing(wire.Connection(self.port, self.host, timeout))

    def partitions(
        self, topic: str | None = None, timeout: float = TIMEOUT
    ) -> list[wire.Partition]:
        with self.connect(timeout) as connection:
            return connection.partitions(topic)

    def problem(self, *, preferred: bool, timeout: float = 5) -> str | None:
        """What, as this node sees it, keeps the cluster from being healthy."""
        try:
            status, reason = self.get("/ready", timeout)
            if status != 200:
                return f"node {self.id} is not ready: {reason.strip()}"
            for it in self.partitions(timeout=timeout):
                leaders = it.replicas[:1] if preferred else it.replicas
                if set(it.in_sync) != set(it.replicas) or it.leader not in leaders:
                    return f"node {self.id} has {it}"
        except (OSError, http.client.HTTPException) as error:
            return f"node {self.id} does not answer: {error}"
        return None


class Cluster:
    def __init__(self, binary: Path, nodes: Sequence[Node], flags: Sequence[str] = ()) -> None:
        self.binary, self.nodes, self.flags = binary, nodes, list(flags)
        self.bootstrap = ",".join(it.address for it in nodes)
        self.founders = nodes

    def launch(self) -> None:
        """Starts every node that is down and not held, without waiting."""
        for node in self.nodes:
            if not node.is_held:
                self.launch_node(node)

    def launch_node(self, node: Node) -> None:
        """Unless it has been started already."""
        peers = ",".join(f"{it.id}@{it.peer_address}" for it in self.founders)
        if not node.process:
            joining = ["--peers", peers, "--cluster-listen", node.peer_address]
            node.launch([str(self.binary), "serve", *joining, *self.flags])

    def launch_alone(self, node: Node) -> None:
        node.launch([str(self.binary), "serve", *self.flags])

    def start(self) -> None:
        self.launch()
        self.settle()

    def settle(self, *, preferred: bool = False) -> None:
        """Waits until all nodes are ready and in sync, and if `preferred`, lead their own share."""
        for node in self.nodes:
            self.wait(lambda node=node: node.problem(preferred=preferred))  # type: ignore[misc]

    def wait(self, problem: Callable[[], str | None], interval: float = 0.1) -> None:
        deadline = time.monotonic() + TIMEOUT
        while last := problem():
            self.check_alive()
            if time.monotonic() > deadline:
                raise ClusterError(f"after {TIMEOUT} s, {last}")
            time.sleep(interval)

    def check_alive(self) -> None:
        for node in self.nodes:
            node.check_alive()

    def elections(self) -> list[tuple[str, int]]:
        """The time and the winner of each election of a controller, in order."""
        lines = ((line, it.id) for it in self.nodes for line in it.log.read_text().splitlines())
        return sorted((line.split()[0], id) for line, id in lines if ELECTED in line)

    def stop(self) -> None:
        for node in self.nodes:
            node.send(signal.SIGTERM)
        for node in self.nodes:
            node.await_exit()

    def close(self) -> None:
        for node in self.nodes:
            node.kill()


def on_loopback(count: int, folder: Path, port: int | None = None) -> list[Node]:
    port = port or free_ports(count * PORT_STRIDE)
    return [Node(at + 1, "127.0.0.1", port + at * PORT_STRIDE, folder) for at in range(count)]


def free_ports(count: int) -> int:
    """The first of a range, below those that a connection could take while a node is down."""
    while True:
        first = random.randrange(20_000, 32_000 - count)
        with suppress(OSError), ExitStack() as probes:
            for port in range(first, first + count):
                probes.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first


def share_cpus(nodes: Sequence[Node], each: int) -> None:
    """Gives each node `each` CPUs, in turn. Otherwise every node would take them all."""
    cpus = sorted(os.sched_getaffinity(0))
    for index, node in enumerate(nodes):
        own = {cpus[(index * each + at) % len(cpus)] for at in range(each)}
        node.flags += ["--cores", ",".join(map(str, sorted(own)))]
