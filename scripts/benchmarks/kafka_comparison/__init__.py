"""The parts of scripts/compare: its rounds, results, targets, tables and plots."""
