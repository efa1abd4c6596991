"""A new MariaDB server on loopback, which writes a binlog of rows."""

import getpass
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from compatibility.support.report import eventually
from harness.nodes import free_ports
from harness.workspace import apt_install

from .jvm import TIMEOUT


class MariaDb:
    def __init__(self, port: int) -> None:
        self.port = port

    def sql(self, statements: str) -> list[str]:
        """The lines of the results."""
        command = ["mariadb", "--no-defaults", "--host=127.0.0.1", f"--port={self.port}"]
        command += ["--user=root", "--default-character-set=utf8mb4", "--silent", "--raw"]
        output = subprocess.check_output(command, input=statements.encode(), timeout=TIMEOUT)
        return output.decode().splitlines()


@contextmanager
def mariadb(folder: Path) -> Iterator[MariaDb]:
    # Debian puts the server where only root's path has it.
    os.environ["PATH"] += ":/usr/sbin"
    apt_install("mariadbd=mariadb-server-core", "mariadb=mariadb-client-core")
    port, log = free_ports(1), folder / "mariadb.log"
    shared = ["--no-defaults", f"--datadir={folder / 'mariadb'}", "--innodb-log-file-size=8M"]
    install = ["mariadb-install-db", *shared, "--auth-root-authentication-method=normal"]
    subprocess.run([*install, "--skip-test-db"], check=True, stdout=subprocess.DEVNULL)
    serve = ["setpriv", "--pdeathsig", "KILL", "mariadbd", *shared, f"--user={getpass.getuser()}"]
    serve += ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket"]
    serve += ["--log-bin=binlog", "--binlog-format=ROW", "--server-id=1"]
    with log.open("w") as output, subprocess.Popen(serve, stderr=output) as process:
        try:
            eventually("MariaDB is ready", lambda: "ready for connections" in log.read_text(), True)
            yield MariaDb(port)
        finally:
            process.kill()
