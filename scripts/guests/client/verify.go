package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// verify ends the program unless the broker has all of state, and takes a new record.
func verify(ctx context.Context, state Acknowledged) {
	client := connect()
	admin := kadm.NewClient(client)
	topics := must(admin.ListTopics(ctx))
	for number := range state.Topics {
		if !topics.Has(topicName(number)) {
			log.Fatalf("lost: the topic %s", topicName(number))
		}
	}
	if state.Topics < int64(len(firstTopics)) {
		return
	}
	for index, it := range streams {
		start := must(listOffset(ctx, admin.ListStartOffsets, it))
		end := must(listOffset(ctx, admin.ListEndOffsets, it))
		if end < state.Ends[index] {
			log.Fatalf("lost: %s-%d ends at %d, not %d", it.topic, it.partition, end, state.Ends[index])
		}
		if index == 0 && (start < state.Trimmed || start > state.Trimming) || index > 0 && start > 0 {
			log.Fatalf("lost: %s-%d starts at %d in %+v", it.topic, it.partition, start, state)
		}
		if index == 1 {
			check(client.ProduceSync(ctx, it.record(end)).FirstErr())
		}
		verifyRecords(ctx, it, start, end)
	}
	verifyOffset(ctx, admin, state.Offset)
	for partition := range int32(partitions) {
		verifyTransactions(ctx, partition, state.Transactions)
	}
}

// read gives a partition's records to visit for as long as it asks for more.
func read(ctx context.Context, topic string, partition int32, visit func(*kgo.Record) bool) {
	from := map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().AtStart()}}
	client := connect(kgo.ConsumePartitions(from), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	for {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			log.Fatalf("lost: %s-%d cannot be read to its end: %v", topic, partition, err)
		}
		for _, record := range fetches.Records() {
			if !visit(record) {
				return
			}
		}
	}
}

func verifyRecords(ctx context.Context, it stream, next, end int64) {
	// Compaction may have removed all but the last record of each key.
	if it.topic == compacted {
		next = max(end-keys, 0)
	}
	if next == end {
		return
	}
	read(ctx, it.topic, it.partition, func(record *kgo.Record) bool {
		if record.Offset > next || !bytes.Equal(record.Value, it.record(record.Offset).Value) {
			log.Fatalf("lost: %s-%d has a gap or a wrong record at %d", it.topic, it.partition, record.Offset)
		}
		next = max(next, record.Offset+1)
		return next < end
	})
}

func verifyOffset(ctx context.Context, admin *kadm.Client, least int64) {
	if least == 0 {
		return
	}
	var offsets kadm.OffsetResponses
	check(retry(ctx, func() (err error) {
		offsets, err = admin.FetchOffsets(ctx, group)
		return cmp.Or(err, offsets.Error())
	}))
	if found, _ := offsets.Lookup(streams[1].topic, streams[1].partition); found.At < least {
		log.Fatalf("lost: the committed offset is %d, not %d", found.At, least)
	}
}

// verifyTransactions allows a number twice, because a commit that got no answer is made again.
func verifyTransactions(ctx context.Context, partition int32, count int64) {
	if count == 0 {
		return
	}
	var next int64
	read(ctx, transactions, partition, func(record *kgo.Record) bool {
		number, err := strconv.ParseInt(string(record.Value), 10, 64)
		if err != nil || number > next {
			check(fmt.Errorf("lost: transaction %d is followed by %q", next-1, record.Value))
		}
		next = number + 1
		return next < count
	})
}
