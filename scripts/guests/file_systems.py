"""The file systems that are tested, each made in a plain file. Only guests mount them."""

import subprocess
from pathlib import Path
from typing import NamedTuple

# The smallest that mkfs.xfs makes. The drive has a block more, for the client's ledger.
SIZE = 300 << 20
LEDGER_BYTES = 4096


class FileSystem(NamedTuple):
    kind: str
    sector: int
    options: str = "defaults"

    def __str__(self) -> str:
        options = "" if self.options == "defaults" else f" with {self.options}"
        return f"{self.kind}{options}, sectors of {self.sector}"

    def make(self, image: Path) -> None:
        with image.open("wb") as file:
            file.truncate(SIZE)
            flags = {"xfs": ["-s", f"size={self.sector}"], "ext4": ["-b", "4096", "-j"]}[self.kind]
            subprocess.run([f"mkfs.{self.kind}", "-q", *flags, image], check=True)
            file.truncate(SIZE + LEDGER_BYTES)
        # mkfs.xfs writes out a log of 64 MiB of zeros, which every copy would carry.
        subprocess.run(["fallocate", "--dig-holes", image], check=True)

    def mount(self, device: str) -> str:
        return f"mount -t {self.kind} -o {self.options} {device} /mnt"


# With this option, ext4 has no direct I/O.
WITHOUT_DIRECT_IO = FileSystem("ext4", 4096, "data=journal")
FILE_SYSTEMS = [FileSystem(kind, sector) for kind in ("xfs", "ext4") for sector in (512, 4096)]
FILE_SYSTEMS.append(WITHOUT_DIRECT_IO)
