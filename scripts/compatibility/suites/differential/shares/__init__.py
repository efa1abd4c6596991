"""Scenarios about share groups."""

from . import acknowledgements, delivery, membership, offsets, sessions

SCENARIOS = [
    *membership.SCENARIOS,
    *sessions.SCENARIOS,
    *acknowledgements.SCENARIOS,
    *delivery.SCENARIOS,
    *offsets.SCENARIOS,
]
