"""A member of a share group: its heartbeats, and its sessions on the leaders of its partitions."""

import logging
import random
import time
from collections.abc import Sequence

from harness import shares, wire
from harness.nodes import Node

UNKNOWN_MEMBER_ID, FENCED_MEMBER_EPOCH = 25, 110
# In seconds. A member fetches from the leaders that it knows until the next refresh, so a deposed
# leader is still being asked when its successor has taken acknowledgements.
REFRESH_INTERVAL, REFRESH_TIMEOUT = 1, 0.5
# In seconds. Some answers outlast it, so that acknowledgements are left in doubt.
SESSION_TIMEOUT = 2.5
IDLE = 0.1


class Member:
    def __init__(self, nodes: Sequence[Node], group: str, id: str, topic: str) -> None:
        self.nodes, self.group, self.id, self.topic = nodes, group, id, topic
        self.epoch, self.assignment = 0, shares.Assignment(b"", [])
        # The assigned partitions, by their leader.
        self.led: dict[Node, list[int]] = {}
        self.sessions: dict[Node, shares.Session] = {}
        self.refresh_at = 0.0

    def leaders(self) -> list[Node]:
        """Waits a little if there is no session, so that a caller's loop does not spin."""
        if not self.sessions:
            time.sleep(IDLE)
        if time.monotonic() > self.refresh_at:
            try:
                self.refresh()
            except (OSError, wire.Refused) as error:
                logging.info("a member of %s cannot refresh: %s", self.group, error)
                if getattr(error, "code", 0) in (UNKNOWN_MEMBER_ID, FENCED_MEMBER_EPOCH):
                    self.epoch = 0
            self.refresh_at = time.monotonic() + REFRESH_INTERVAL
        return list(self.led)

    def refresh(self) -> None:
        with random.choice(self.nodes).connect(REFRESH_TIMEOUT) as connection:
            partitions = connection.partitions(self.topic)
            self.route(partitions)
            coordinator = self.nodes[shares.find_coordinator(connection, self.group) - 1]
        with coordinator.connect(REFRESH_TIMEOUT) as connection:
            self.epoch, new = shares.heartbeat(
                connection, self.group, self.id, self.epoch, self.topic
            )
        self.assignment = new or self.assignment
        self.route(partitions)

    def route(self, partitions: Sequence[wire.Partition]) -> None:
        self.led = {}
        for it in sorted(partitions, key=lambda it: it.index):
            if it.index in self.assignment.partitions and it.leader > 0:
                self.led.setdefault(self.nodes[it.leader - 1], []).append(it.index)
        for node, session in list(self.sessions.items()):
            if session.assignment.partitions != self.led.get(node):
                self.drop(node)

    def session(self, node: Node) -> shares.Session:
        if node not in self.sessions:
            connection = wire.Connection(node.port, node.host, SESSION_TIMEOUT)
            own = self.assignment._replace(partitions=self.led[node])
            self.sessions[node] = shares.Session(connection, self.group, self.id, own)
        return self.sessions[node]

    def drop(self, node: Node) -> None:
        if session := self.sessions.pop(node, None):
            session.connection.close()

    def close(self) -> None:
        for node in list(self.sessions):
            self.drop(node)
