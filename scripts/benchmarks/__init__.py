"""The benchmarks that run whole brokers. Each module here is the command of the same name."""
