"""Where corelog's answers are known to differ from Kafka's. docs/compatibility.md gives each one.

A pattern matches the start of a line of the suite's output.
"""

KNOWN = [
    # What is advertised.
    r"ApiVersions, .*: ApiKeys \[\d+\]: corelog 'absent'",
    r"ApiVersions, .*: ApiKeys \[[89]\] MaxVersion: corelog 9, Kafka 10",
    r"ApiVersions, .*: (Supported|Finalized)Features",
    r"ApiVersions, bad name: (ErrorCode: corelog 0|ApiKeys \[\d+\]: .*Kafka 'absent')",
    # Records.
    r"Produce, .* LogStartOffset: corelog -1, Kafka 0",
    r"Produce, .* RecordErrors \[\]: corelog 'absent'",
    r"Produce, retry: .* LogAppendTimeMs: corelog 'none'",
    r"Fetch, unknown (topic|partition): .* AbortedTransactions: corelog None",
    r"ListOffsets, twice: .* \[0\+\]: .*Kafka 'absent'",
    # Topics and settings.
    r"Metadata, creating:",
    r"CreateTopics, dry run: .* TopicId: corelog 'none'",
    r".* Configs \[max.decompressed.message.bytes\]: corelog 'absent'",
    r".* Configs \[min.insync.replicas\]( ConfigSource: corelog 5|: corelog 'absent')",
    r"DescribeConfigs, synonyms: .* Synonyms \[log.retention.ms\]: .*Kafka 'absent'",
    r"(Incremental)?AlterConfigs, no name: .* ErrorCode: corelog 17, Kafka 42",
    r"IncrementalAlterConfigs, bad operation: .* ErrorCode: corelog 42, Kafka -1",
]
