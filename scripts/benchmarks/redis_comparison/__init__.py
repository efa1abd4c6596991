"""The parts of scripts/compare-redis."""
