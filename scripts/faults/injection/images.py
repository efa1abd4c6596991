"""Copies of nodes' data directories, of which a bounded number is kept from all through a run."""

import shutil
import signal
import subprocess
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from random import Random

from harness.nodes import Node

KEPT = 3
# In seconds. The kernel ends the writes that a paused node has submitted.
WRITES_END = 0.15


@dataclass
class Image:
    path: Path
    # From before the node last joined the cluster, so the node may refuse to run on it.
    is_foreign: bool = False


class Images:
    def __init__(self, folder: Path, random: Random) -> None:
        self.folder, self.random, self.numbers = folder, random, count(1)
        self.kept: dict[Node, list[Image]] = defaultdict(list)
        folder.mkdir()

    def take(self, node: Node) -> Image:
        """A node that runs is paused meanwhile, so the image is what a crash would leave."""
        kept = self.kept[node]
        if len(kept) == KEPT:
            shutil.rmtree(kept.pop(self.random.randrange(KEPT)).path)
        state = "running" if node.is_running else "stopped"
        image = Image(self.folder / f"{next(self.numbers)}-node-{node.id}-{state}")
        must_pause = node.is_running and not node.is_paused
        if must_pause:
            node.send(signal.SIGSTOP)
        if node.is_running:
            time.sleep(WRITES_END)
        copy(node.data, image.path)
        if must_pause:
            node.send(signal.SIGCONT)
        kept.append(image)
        return image

    def mark_foreign(self, node: Node) -> None:
        """Call it when the node joins the cluster, after running alone or being removed."""
        for image in self.kept[node]:
            image.is_foreign = True

    def restore(self, node: Node, image: Image) -> None:
        node.wipe()
        copy(image.path, node.data)


def copy(source: Path, target: Path) -> None:
    subprocess.run(["cp", "--archive", "--sparse=always", source, target], check=True)
