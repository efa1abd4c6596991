"""Real Kafka clients, behind the interface in client.py."""
