"""Checks that corelog behaves as Kafka does: scripts/compat and scripts/compare-retries.

To add a client, implement `Client` in clients/ and list it in `CLIENTS` in compat.py. To add a
check, list it in a `CHECKS` in suites/.
"""
