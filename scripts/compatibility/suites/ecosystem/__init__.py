"""The software around Kafka, unmodified and from its registries: Streams, Connect and the like."""
