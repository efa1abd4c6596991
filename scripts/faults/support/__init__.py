"""Retried admin requests, the folder of a run, and the build of release 0.1.0."""
