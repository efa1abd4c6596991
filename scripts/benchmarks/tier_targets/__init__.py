"""The parts of scripts/measure-tier, and what they share."""
