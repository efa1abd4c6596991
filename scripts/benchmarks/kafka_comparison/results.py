"""All that a comparison measured, and the figures derived from it."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.load.trial import Trial
from benchmarks.load.workloads import WORKLOADS
from benchmarks.measurement.tables import Spread
from benchmarks.systems.system import Start

from .references import CrossCheck

# From this share of a core, or of the device's rate, it counts as used up.
BUSY = 0.9
NEAR_DEVICE = 0.85
LEAST_RECYCLES = 5
# Below this share of the offered rate, the broker has fallen behind.
KEPT_UP = 0.95

Measure = Callable[[Trial], float]


@dataclass
class Results:
    method: dict[str, str]
    # Each one's settings, and each one's flags.
    systems: dict[str, str]
    workloads: dict[str, str]
    device_bytes_per_second: float | None = None
    # How many times the device takes each byte.
    replicas: int = 1
    starts: dict[str, list[Start]] = field(default_factory=dict)
    # In the order in which they ran.
    trials: list[Trial] = field(default_factory=list)
    cross_checks: list[CrossCheck] = field(default_factory=list)
    # By fio, in each round of `tail` and of `cold`: percentiles in ms, and bytes a second.
    durable_writes: list[dict[str, float]] = field(default_factory=list)
    device_reads: list[float] = field(default_factory=list)
    # By fio, in each round of the workloads whose rate has a target: durable bytes a second.
    durable_rates: dict[str, list[float]] = field(default_factory=dict)

    def save(self, file: Path) -> None:
        file.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(file: Path) -> "Results":
        try:
            results = Results(**(saved := json.loads(file.read_text())))
            results.starts = {
                system: [Start(**it) for it in starts] for system, starts in saved["starts"].items()
            }
            results.trials = [Trial(**it) for it in saved["trials"]]
            results.cross_checks = [CrossCheck(**it) for it in saved["cross_checks"]]
        except (ValueError, TypeError, KeyError) as error:
            raise SystemExit(f"{file} is not a results.json of scripts/compare: {error}") from None
        return results

    def has(self, workload: str, *systems: str) -> bool:
        return all(self.rounds(workload, it) for it in systems)

    def systems_of(self, workload: str) -> list[str]:
        return [it for it in self.systems if self.has(workload, it)]

    def rounds(self, workload: str, system: str) -> list[Trial]:
        return [it for it in self.trials if (it.workload, it.system) == (workload, system)]

    def spread(self, workload: str, system: str, measure: Measure) -> Spread:
        return Spread.of(map(measure, self.rounds(workload, system)))

    def ratio(self, workload: str, peer: str, measure: Measure) -> Spread:
        """corelog over `peer`, within each round, so that the machine's drift cancels."""
        pairs = zip(self.rounds(workload, "corelog"), self.rounds(workload, peer), strict=True)
        return Spread.of(measure(ours) / measure(theirs) for ours, theirs in pairs)

    def limit(self, workload: str, system: str) -> str:
        """What kept a workload without a fixed rate from going faster."""

        def typical(measure: Measure) -> float:
            return self.spread(workload, system, measure).median

        device = (self.device_bytes_per_second or float("inf")) / self.replicas
        if WORKLOADS[workload].drains:
            device = median(self.device_reads or [float("inf")])
        limits = {
            "client": typical(lambda it: it.client["client_cpu_share"]) >= BUSY,
            "device": typical(stored_bytes_per_second) >= NEAR_DEVICE * device,
            "broker CPU": typical(lambda it: it.cores_busy) >= BUSY,
        }
        return ", ".join(name for name, is_reached in limits.items() if is_reached) or "waiting"


def megabytes_per_second(trial: Trial) -> float:
    return trial.bytes_per_second / 1e6


def stored_bytes_per_second(trial: Trial) -> float:
    """With the flush. Compressed records take less of the device than their own size."""
    client = trial.client
    is_compressed = client.get("wire_bytes", float("inf")) < client.get("bytes", 0)
    share: float = client["wire_bytes"] / client["bytes"] if is_compressed else 1
    return trial.flushed_bytes_per_second * share


def latency(kind: str, percentile: str) -> Measure:
    """In milliseconds."""
    return lambda trial: float(trial.client[f"{kind}_latency"][f"{percentile}_us"]) / 1000


def cautions(trial: Trial) -> list[str]:
    """Why a run may not show a steady state."""
    workload, client = WORKLOADS[trial.workload], trial.client
    found = write_cautions(trial) if workload.saturates else []
    if workload.is_paced and client["records_per_second"] < KEPT_UP * workload.number("--rate"):
        found.append("the rate fell short of the one offered")
    if workload.is_paced and client["client_cpu_share"] >= BUSY:
        found.append("the generator's core was full")
    if trial.compiler_cpu_seconds > 0.1 * client["seconds"]:
        found.append("the JIT compiler took over a tenth of the window")
    if trial.cores_busy > 1.5:
        found.append("over 1.5 cores were busy, so other work may have been counted")
    if client.get("reached_max_bytes"):
        found.append("the limit on disk space ended the window early")
    return found


def write_cautions(trial: Trial) -> list[str]:
    found = []
    if trial.journal_recycles is not None and trial.journal_recycles < LEAST_RECYCLES:
        found.append(f"the window spans fewer than {LEAST_RECYCLES} journal recyclings")
    if (trial.unflushed_bytes_after or 0) > (trial.unflushed_bytes_before or 0):
        found.append("unflushed data grew, so only the rate with the flush holds")
    return found
