"""scripts/mutate, which shows that the tests fail when a safety step is removed."""
