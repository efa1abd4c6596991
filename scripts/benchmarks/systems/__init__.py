"""The brokers that are measured, behind the interface in system.py, and their users and ACLs."""
