"""What the suites share: the brokers under test, assertions and the report."""
