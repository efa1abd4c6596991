"""Apache Kafka's broker, tools and jars, which scripts/kafka-peer provides."""

import subprocess
from collections.abc import Mapping

from .workspace import SCRIPTS, apt_install

PEER = SCRIPTS / "kafka-peer"
LOGGING = f"-Dlog4j2.configurationFile={SCRIPTS / 'harness/peer_files/log4j2.properties'}"


def install_java() -> None:
    apt_install("javac=default-jdk-headless", "mvn=maven")


def class_path(environment: Mapping[str, str] | None = None) -> str:
    return subprocess.check_output([PEER, "classpath"], env=environment, text=True).strip()
