"""Readings from /proc, and the tables in which results are printed."""
