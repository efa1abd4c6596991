"""scripts/cluster, which runs a cluster on this machine."""
