"""Real Kafka clients behind one interface, and the checks that `scripts/compat` puts them through.

To add a client, implement `Client` and list it in `SUITES`. To add a check, list it in `CHECKS`.
"""
