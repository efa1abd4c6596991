"""franz-go's own integration tests, from the Go module cache."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compatibility.support.broker import Corelog
from compatibility.support.report import Report
from harness.nodes import Cluster, free_ports
from harness.workspace import CACHE, SCRIPTS, environment_without

PACKAGE = "github.com/twmb/franz-go/pkg/kgo"
RECORDS = 10_000
TESTS_AT_ONCE = 6

# A test may skip itself only if it needs SASL, or as it does on Kafka. On one node the SCRAM
# tests run. The test of OAUTHBEARER needs a broker that takes unsigned tokens.
ALLOWED_SKIPS = "skipping SCRAM|skipping OAUTH|still takes produce v2"
USES_BROKER = "newTestClient|getSeedBrokers|tmpTopic|scramSeeds|oauthSeeds"
# Half of this test skips itself unless an earlier one in its process has asked for the APIs.
RUN_AFTER = {"TestGroupSimple": "TestClient_Produce"}


def go(*arguments: str) -> str:
    return subprocess.check_output(
        ["go", *arguments], cwd=SCRIPTS / "compatibility/clients/go", text=True
    )


def integration_tests() -> list[str]:
    """Those that use the given broker. The rest test the client alone, some on fixed ports."""
    folder = Path(go("list", "-f", "{{.Dir}}", PACKAGE).strip())
    source = "".join(it.read_text() for it in sorted(folder.glob("*_test.go")))
    tests = [
        name
        for name, body in re.findall(r"^func (Test\w+)(.*?)^}", source, re.DOTALL | re.MULTILINE)
        if re.search(USES_BROKER, body)
    ]
    if not tests:
        raise RuntimeError(f"no test in {folder} matches {USES_BROKER}")
    return tests


def run(broker: Corelog, report: Report) -> None:
    with_logins = f"127.0.0.1:{free_ports(1)}"
    broker.stop()
    add = ["user", "add", "ada", "--data-dir", str(broker.folder / "data"), "--password-stdin"]
    subprocess.run([broker.binary, *add], input=b"secret", check=True, capture_output=True)
    broker.more_listeners = [f"SASL_PLAINTEXT://{with_logins}"]
    broker.settings += ["sasl.enabled.mechanisms=SCRAM-SHA-256"]
    broker.start()
    scram = {"KGO_TEST_SCRAM_SEEDS": with_logins, "KGO_TEST_SCRAM": "ada:secret"}
    run_at(broker.address, 1, report, scram)


def run_replicated(cluster: Cluster, report: Report) -> None:
    run_at(cluster.bootstrap, len(cluster.nodes), report, {})


def run_at(bootstrap: str, replicas: int, report: Report, more: dict[str, str]) -> None:
    binary = str(CACHE / "go/kgo.test")
    go("test", "-vet=off", "-c", "-o", binary, PACKAGE)
    environment = environment_without("KGO_")
    environment |= {
        "KGO_SEEDS": bootstrap,
        "KGO_TEST_RF": str(replicas),
        "KGO_TEST_RECORDS": str(RECORDS),
        **more,
    }

    def outcome(test: str) -> tuple[str, str]:
        # A process for each, so that a panic or a time-out takes no other test with it.
        command = [
            binary,
            "-test.v",
            "-test.timeout=3m",
            "-test.parallel=8",
        ]
        command += [f"-test.run=^({RUN_AFTER.get(test, test)}|{test})$"]
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace"
        )
        if done.returncode != 0:
            log = CACHE / f"go/{test}.log"
            log.write_text(done.stdout + done.stderr)
            return "FAILED", f"{test}: see {log}"
        if "--- SKIP: " in done.stdout:
            if reason := re.search(rf"_test.go:\d+: (.*({ALLOWED_SKIPS}).*)", done.stdout):
                return "skipped", f"{test}: {reason[1]}"
            return "FAILED", f"{test}: " + ", ".join(re.findall(r"SKIP: \S+", done.stdout))
        if unchecked := done.stdout.count("skipping validation"):
            return "skipped", f"{test}: a stale commit made it leave {unchecked} subtests unchecked"
        return "ok", test

    with ThreadPoolExecutor(TESTS_AT_ONCE) as threads:
        for verdict, text in threads.map(outcome, integration_tests()):
            report.note(verdict, text)
