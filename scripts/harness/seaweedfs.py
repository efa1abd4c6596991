"""SeaweedFS, as an S3 server with one bucket.

It listens on loopback alone, and calls no other host. It keeps its ports, its objects and its log
from one start to the next. The kernel ends it with the thread that started it.

For 15 s after each start it holds writes back, apart from the very first. It serves reads sooner.
"""

import hashlib
import hmac
import http.client
import json
import shutil
import signal
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from .nodes import TIMEOUT, free_ports
from .workspace import conda_install, environment_without

# The flags below cover every listener of this version. Read `weed server -h` before you change it.
VERSION = "4.18"
HOST = "127.0.0.1"
REGION = "us-east-1"
BUCKET = "logs"
# Each has a port for HTTP, and the next one for gRPC.
SERVERS = ("s3", "master", "volume", "filer")
VOLUME_MEGABYTES = 256
# The filer's own log takes seven, and so does the bucket each time that it grows.
MAX_VOLUMES = 42


class Keys(NamedTuple):
    access: str
    secret: str


WRITER = Keys("writer", "secret-of-the-writer")
# They may only list and read.
READER = Keys("reader", "secret-of-the-reader")
ACTIONS = {WRITER: ["Admin", "List", "Read", "Write"], READER: ["List", "Read"]}


class StoreError(Exception):
    """SeaweedFS did not do what it should."""


def install() -> Path:
    return conda_install("seaweedfs", VERSION) / "weed"


class SeaweedFS:
    """As a context manager, it runs until the block ends, and then its objects are removed."""

    def __init__(self, folder: Path) -> None:
        self.data, self.log = folder / "seaweedfs", folder / "seaweedfs.log"
        self.port = free_ports(2 * len(SERVERS))
        self.endpoint = f"http://{HOST}:{self.port}"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def url(self, prefix: str) -> str:
        """What `--tier` takes."""
        return f"s3://{BUCKET}/{prefix}"

    def variables(self, keys: Keys = WRITER) -> dict[str, str]:
        """Give a client these, and none of the user's own AWS_* variables."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": keys.access,
            "AWS_SECRET_ACCESS_KEY": keys.secret,
        }

    def start(self) -> None:
        """Returns when the bucket has taken a write."""
        process = self.launch()
        deadline = time.monotonic() + TIMEOUT
        while not self.takes_writes():
            if process.poll() is not None or time.monotonic() > deadline:
                last = "\n".join(self.log.read_text(errors="replace").splitlines()[-10:])
                raise StoreError(f"SeaweedFS did not start. The end of {self.log}:\n{last}")
            time.sleep(0.1)

    def launch(self) -> subprocess.Popen[bytes]:
        """Starts it without waiting."""
        self.data.mkdir(parents=True, exist_ok=True)
        identities = [
            {
                "name": keys.access,
                "credentials": [{"accessKey": keys.access, "secretKey": keys.secret}],
                "actions": actions,
            }
            for keys, actions in ACTIONS.items()
        ]
        (self.data / "s3.json").write_text(json.dumps({"identities": identities}))
        command = ["setpriv", "--pdeathsig", "KILL", str(install()), "-logtostderr", "server"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*command, *self.flags()],
                cwd=self.data,
                env=environment_without("AWS_"),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.process

    def flags(self) -> list[str]:
        # Without these it listens on the machine's outer address.
        flags = [f"-{it}={HOST}" for it in ("ip", "ip.bind", "s3.ip.bind", "metricsIp")]
        for at, server in enumerate(SERVERS):
            port = self.port + 2 * at
            flags += [f"-{server}", f"-{server}.port={port}", f"-{server}.port.grpc={port + 1}"]
        flags += ["-master.telemetry=false", "-s3.port.iceberg=0", "-s3.iam=false"]
        flags += ["-dir=.", "-s3.config=s3.json", "-master.peers=none"]
        flags += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
        flags += [f"-master.volumeSizeLimitMB={VOLUME_MEGABYTES}", f"-volume.max={MAX_VOLUMES}"]
        return flags

    def takes_writes(self) -> bool:
        with suppress(OSError, http.client.HTTPException, StoreError):
            if self.request("HEAD")[0] == 404:
                self.expect("PUT")
            self.expect("PUT", "ready", body=b"ready")
            self.expect("DELETE", "ready")
            return True
        return False

    def pause(self) -> None:
        """Connections are still accepted, and get no answer."""
        assert self.process
        self.process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        assert self.process
        self.process.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        """Kills it. Connections are refused until the next `start`."""
        if self.process:
            self.process.kill()
            self.process.wait()
            # No flag moves these.
            for at, server in enumerate(SERVERS):
                socket = Path(f"/tmp/seaweedfs-{server}-grpc-{self.port + 2 * at + 1}.sock")
                socket.unlink(missing_ok=True)
        self.process = None

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.data, ignore_errors=True)

    def objects(self, prefix: str = "") -> dict[str, int]:
        """The size of each object, by its key."""
        sizes: dict[str, int] = {}
        query = {"list-type": "2", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self.expect("GET", query=query))
            for it in page.iterfind("{*}Contents"):
                sizes[it.findtext("{*}Key", "")] = int(it.findtext("{*}Size", ""))
            if not (token := page.findtext("{*}NextContinuationToken")):
                return sizes
            query["continuation-token"] = token

    def expect(
        self, method: str, key: str = "", query: dict[str, str] | None = None, body: bytes = b""
    ) -> bytes:
        status, answer = self.request(method, key, query, body)
        if status >= 300:
            raise StoreError(f"{method} {BUCKET}/{key} gave {status}: {answer!r}")
        return answer

    def request(
        self,
        method: str,
        key: str = "",
        query: dict[str, str] | None = None,
        body: bytes = b"",
        keys: Keys = WRITER,
    ) -> tuple[int, bytes]:
        path = quote(f"/{BUCKET}/{key}".removesuffix("/"))
        parameters = urlencode(sorted((query or {}).items()), quote_via=quote)
        headers = signed(keys, f"{HOST}:{self.port}", [method, path, parameters], body)
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=30)) as server:
            server.request(method, f"{path}?{parameters}", body, headers)
            response = server.getresponse()
            return response.status, response.read()


def signed(keys: Keys, host: str, request: list[str], body: bytes) -> dict[str, str]:
    """The headers of AWS Signature Version 4, for a method, a path and a query."""
    now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
    headers = {"host": host, "x-amz-content-sha256": digest, "x-amz-date": now}
    names, scope = ";".join(headers), f"{now[:8]}/{REGION}/s3/aws4_request"
    canonical = [*request, *(f"{name}:{it}" for name, it in headers.items()), "", names, digest]
    summary = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    signature = f"AWS4{keys.secret}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{summary}"]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    fields = f"Credential={keys.access}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {fields}"}
