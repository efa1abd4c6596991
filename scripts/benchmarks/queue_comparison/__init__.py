"""The parts of scripts/compare-queues."""
