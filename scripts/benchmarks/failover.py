"""Times the change of leader after kill -9, and counts changes of leader under steady load.

ThreeNodes nodes run on loopback with their default time-outs. Leave the machine otherwise idle.
"""

import json
import subprocess
import time
from contextlib import closing
from itertools import product

from harness import wire
from harness.command_line import Parser, exit_on_error
from harness.nodes import Cluster, ClusterError, Node, on_loopback, share_cpus
from harness.workspace import release_binary, say, scratch

from .load.workloads import WORKLOADS
from .measurement.tables import Spread, table, with_range

BATCH = wire.batch(1, 100)
LOAD_SHARE = 0.7
# These bound the disk space that the load takes.
RETENTION = {"retention.bytes": str(64 << 20), "segment.bytes": str(32 << 20)}
FLAGS = ["--memory", "1GiB", "--set=log.retention.check.interval.ms=1000"]


def refusal(cluster: Cluster, via: Node, topic: str, wanted: set[int]) -> str | None:
    """Writes to each wanted partition, at the leader that `via` names."""
    leaders = {it.index: it.leader for it in via.partitions(topic)}
    running = {it.id: it for it in cluster.nodes if it.process}
    if any(leaders.get(it) not in running for it in wanted):
        return f"a partition of {topic} has no running leader"
    try:
        for id, node in running.items():
            if led := [it for it in wanted if leaders[it] == id]:
                with node.connect() as connection:
                    connection.produce_to(topic, led, BATCH)
    except wire.Refused as refused:
        return str(refused)
    return None


def time_failover(cluster: Cluster, topic: str, partitions: int, controller: bool) -> float:
    """Seconds from the kill until each partition that the victim led has acknowledged a write."""
    current = cluster.elections()[-1][1]
    victim = next(it for it in cluster.nodes if (it.id == current) == controller)
    others = [it for it in cluster.nodes if it is not victim]
    ids, via = [it.id for it in (victim, *others)], others[0]
    with via.connect() as connection:
        connection.place_topic(
            topic, [ids[it % 3 :] + ids[: it % 3] for it in range(partitions)], {}
        )
    cluster.wait(lambda: refusal(cluster, via, topic, set(range(partitions))))
    cluster.settle(preferred=True)
    killed = time.monotonic()
    victim.kill()
    cluster.wait(lambda: refusal(cluster, via, topic, set(range(0, partitions, 3))), interval=0.02)
    seconds = time.monotonic() - killed
    cluster.start()
    with via.connect() as connection:
        connection.delete_topic(topic)
    return seconds


def steady_load(cluster: Cluster, seconds: int) -> str:
    load, via = WORKLOADS["small"], cluster.nodes[0]

    def rate(flags: str) -> float:
        command = [str(cluster.binary), "bench", "broker", "--json", "--bootstrap", via.address]
        command += ["--topic", "steady", "--verify-partitions", "0", *load.arguments()]
        done = subprocess.run([*command, *flags.split()], capture_output=True, text=True)
        if done.returncode:
            raise ClusterError(f"the load failed, as it does if a leader changes:\n{done.stderr}")
        return float(json.loads(done.stdout)["results"][0]["records_per_second"])

    def changes() -> tuple[int, int]:
        return sum(it.epoch for it in via.partitions("steady")), len(cluster.elections())

    with via.connect() as connection:
        connection.create_topic("steady", load.partitions, RETENTION, replicas=3)
    top = rate("--duration 5s")
    before = changes()
    held = rate(f"--duration {seconds}s --rate {int(top * LOAD_SHARE)}")
    leaders, controllers = (now - then for now, then in zip(changes(), before, strict=True))
    headings = ["top records/s", "held records/s", "changes of leader", "changes of controller"]
    row = [f"{top:,.0f}", f"{held:,.0f}", str(leaders), str(controllers)]
    return table(f"{seconds} s at {LOAD_SHARE:.0%} of the top rate", headings, [row])


def main() -> None:
    parser = Parser("failover", __doc__, "--rounds 5")
    parser.add_number("--rounds", int, 3, "kills of each kind")
    parser.add_number("--steady", int, 60, "seconds of load")
    parser.add_binary()
    parser.add_dir()
    options = parser.parse_args()
    binary = release_binary(options.binary)
    with scratch(options.dir) as folder:
        nodes = on_loopback(3, folder)
        share_cpus(nodes, 1)
        with closing(Cluster(binary, nodes, FLAGS)) as cluster:
            cluster.start()
            rows: list[list[str]] = []
            for partitions, victim in product([1, 1000], ["another node", "the controller"]):
                times = []
                for index in range(options.rounds):
                    topic, controller = f"failover-{len(rows)}-{index}", victim == "the controller"
                    times.append(time_failover(cluster, topic, partitions, controller))
                    say(f"{partitions} partitions, killing {victim}: {times[-1]:.2f} s")
                rows.append([f"{partitions:,}", victim, with_range(Spread.of(times))])
            title = "From kill -9 to an acknowledged write on every partition that the node led"
            print(table(title, ["partitions", "victim", "seconds"], rows), end="", flush=True)
            print(steady_load(cluster, options.steady), end="")


if __name__ == "__main__":
    with exit_on_error("failover"):
        main()
