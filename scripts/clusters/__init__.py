"""Clusters of real nodes on one machine: scripts/cluster, scripts/chaos and scripts/failover."""
