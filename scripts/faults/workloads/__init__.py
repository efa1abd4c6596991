"""The clients that load the cluster and record what they see."""
