"""The rules that the clients' histories and the replicas must satisfy."""
