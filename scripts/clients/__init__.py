"""The suites of `scripts/compat`: real Kafka clients behind one interface, and Kafka's own tools.

To add a client, implement `Client` and list it in `CLIENTS`. To add a check, list it in a `CHECKS`.
"""
