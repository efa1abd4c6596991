"""The benchmarks that run whole brokers: scripts/compare and scripts/instructions."""
