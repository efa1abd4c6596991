"""Tests of a real cluster under load, faults and upgrades: scripts/chaos and scripts/upgrade."""
