"""Where corelog's answers are known to differ from Kafka's.

docs/reference/compatibility.md lists each difference. A pattern matches the start of a line of the
suite's output.
"""

KNOWN = [
    # What is advertised.
    r"ApiVersions, .*: ApiKeys \[\d+\]: corelog 'absent'",
    r"ApiVersions, .*: (Supported|Finalized)Features",
    r"ApiVersions, bad name: (ErrorCode: corelog 0|ApiKeys \[\d+\]: .*Kafka 'absent')",
    # Records.
    r"Produce, .* LogStartOffset: corelog -1, Kafka 0",
    r"Produce, (retry|a, a batch again, .*|a, inside .*): .* LogAppendTimeMs: corelog 'none'",
    r"Fetch, unknown (topic|partition): .* AbortedTransactions: corelog None",
    r"ListOffsets, twice: .* \[0\+\]: .*Kafka 'absent'",
    # Topics and settings.
    r"CreateTopics, dry run: .* TopicId: corelog 'none'",
    r".* Configs \[min.insync.replicas\]( ConfigSource: corelog 5|: corelog 'absent')",
    r"DescribeConfigs, synonyms: .* Synonyms \[log.retention.ms\]: .*Kafka 'absent'",
    r"(Incremental)?AlterConfigs, no name: .* ErrorCode: corelog 17, Kafka 42",
    r"IncrementalAlterConfigs, bad operation: .* ErrorCode: corelog 42, Kafka -1",
    r".* Configs \[corelog\.[a-z.]+\]: .*Kafka 'absent'",
    # The suite gives only Kafka these settings.
    r".* Configs \[\w+.assignment.interval.ms\] (Value|ConfigSource)",
    r".* Configs \[[a-z.]+.replication.factor\] ConfigSource: corelog 5, Kafka 4",
    # Share groups.
    r"Share(Fetch|Acknowledge), .* CurrentLeader Leader(Id|Epoch): corelog -1, Kafka 0$",
    r"ShareGroupHeartbeat, of a new group: Assignment .*Kafka 'absent'",
    r"ShareGroupDescribe, made by its offsets: .*Epoch: corelog 0,",
    r"IncrementalAlterConfigs, a wide share\..* ErrorCode: corelog 0, Kafka 40",
    r"ShareFetch, long member id: (ErrorCode: corelog 0|AcquisitionLockTimeoutMs: .*Kafka 0)",
    r"ShareFetch, unknown (group|mode): .*ErrorCode: corelog (3|42), Kafka -1",
    r"ShareFetch, empty group id: (ErrorCode|Acquisition\w+|Responses \[\]): corelog (42|0|'abs)",
    r"ShareFetch, (naming a quiet partition again|a full window, for another): .*Kafka 'absent'",
    r"ShareAcknowledge, not held, .* ErrorCode: corelog 121,",
    # What a client delivers of these is the same, and is compared as `Delivered`.
    r"ShareFetch, (a part of a batch|parts of two).* Records \[\d+\] (Length|Count|Body):",
    r"ShareFetch, (a small BatchSize|parts of two, strictly|around markers): .* AcquiredRecords ",
    r"ShareFetch, around markers: .* Records \[[2358]\]: corelog 'absent'",
    # Here corelog delivers fewer records.
    r"ShareFetch, (a last attempt|twice unanswered|one of two members): .* (Acquired)?Records \[",
    r"ShareFetch, a last attempt: Delivered: corelog '0/0-0x2',",
    r"ShareFetch, twice unanswered: Delivered: corelog '0/0-0x3',",
    r"ShareFetch, one of two members: Delivered: corelog '0/100-149x1',",
    # Their offsets.
    r"DescribeShareGroupOffsets, after one batch: .* StartOffset: corelog 3, Kafka 0",
    r"DescribeShareGroupOffsets, after the last attempt: .* StartOffset: corelog 1, Kafka 0",
    r"DescribeShareGroupOffsets, at the end: .* StartOffset: corelog 6, Kafka [04]",
    r"DescribeShareGroupOffsets, beyond the end: .* (StartOffset: corelog 6|Lag: corelog 0),",
    r"DescribeShareGroupOffsets, before the first fetch: .* Topics \[\$\]: corelog 'absent'",
    r"DeleteShareGroupOffsets, again: .* TopicId: corelog 'some'",
    # Transactions.
    r"Fetch, around the stable offset, from 17: .* AbortedTransactions: corelog {}, Kafka None",
    r"DescribeProducers, bad name: .* ErrorCode: corelog 3, Kafka 17",
    r"ApiVersions, .*: ApiKeys \[(24|27)\] MaxVersion: corelog (3, Kafka 5|1, Kafka 2)",
    r"Fetch, .* Marker(Sequence|CoordinatorEpoch):",
    r"DescribeProducers, .* CoordinatorEpoch: corelog \d",
    r"DescribeTransactions, twice: .*\+\]: corelog 'absent'",
    r"Produce, a, a batch of an ended transaction: .*: corelog \d, Kafka (-1|48|120)$",
    r"Produce, a, not from sequence 0: .*: corelog 0,",
    r"Produce, a, no producer: .* (ErrorCode: corelog 87|BaseOffset: corelog -1)",
    r"InitProducerId, ongoing, next epoch, renew, the call: .*corelog (47|90|-1|'none')",
    r"DescribeTransactions, ongoing, \w+ epoch, renew, afterwards:",
    r"TxnOffsetCommit, ongoing, unknown id, commit offset, .*: corelog 49, Kafka 0",
    r"OffsetFetch, a plain commit beside a transaction, \w+, stable: .*(9, Kafka -1|0, Kafka 88)",
    r"OffsetFetch, one of two has committed, \w+, stable: .*(7, Kafka -1|0, Kafka 88)",
    # Quotas.
    r"AlterClientQuotas, an entity twice: Entries \[\+?\]",
    r"AlterClientQuotas, (an address|mutations): .* ErrorCode: corelog 42, Kafka 0",
    r"DescribeClientQuotas, unknown type: ErrorCode: corelog 42, Kafka 35",
    r"DescribeClientQuotas, users and addresses: .*Kafka (42|None)",
]

# With logins and ACLs.
KNOWN_REFUSALS = [
    r"SaslHandshake, to log in again: \w+: corelog (0|\[.PLAIN)",
    r"SaslHandshake, twice: \w+: corelog (True|'absent')",
    r"CreateAcls, (a host's name|no host): .* ErrorCode: corelog 42, Kafka 0",
    r"CreateAcls, (a pattern that matches|\w+ 1): .* ErrorCode: corelog 42, Kafka -1",
    r"\w+Acls, \w+ 0: .*Kafka (True|'absent')",
    r"DescribeAcls, \w+ 99: ErrorCode: corelog 42, Kafka 0",
    r"Fetch, (plain|absent): .* AbortedTransactions: corelog None, Kafka {}",
    r"DeleteTopics, by id: .*(corelog {.*29}, Kafka 'absent'|corelog 'absent', Kafka {.*: 0})",
    r"AlterShareGroupOffsets, plain: .* TopicId: corelog 'none'",
    r"DescribeUserScramCredentials, plain: Results \[\$?\]: .*'ErrorCode': 31",
]
