"""Showing that the simulation can fail, by taking out what it is meant to guard."""
