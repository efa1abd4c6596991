package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// The defaults of Kafka's Java clients.
	batchBytes = 16 << 10
	fetchWait  = 500 * time.Millisecond
	// Far less than the client's default, which would count toward the time of a restart.
	retryWait = 50 * time.Millisecond
)

func connect(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options,
		kgo.SeedBrokers(fmt.Sprintf("127.0.0.1:%d", *port)),
		kgo.RetryBackoffFn(func(int) time.Duration { return retryWait }),
		kgo.MetadataMinAge(retryWait),
		kgo.DisableClientMetrics(),
	)...))
}

// produce stores the records from first up to end, in full batches.
func produce(first, end int, headers func(number int) []kgo.RecordHeader) {
	client := connect(
		kgo.DefaultProduceTopic(*name),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(batchBytes),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordDeliveryTimeout(timeout),
	)
	defer client.Close()
	stored := func(_ *kgo.Record, err error) { check(err) }
	for number := first; number < end; number++ {
		record := &kgo.Record{Partition: int32(number % *partitions), Value: valueOf(number)}
		if headers != nil {
			record.Headers = headers(number)
		}
		client.Produce(context.Background(), record, stored)
	}
	check(client.Flush(context.Background()))
}

// A member fetches, accepts, and waits for the confirmation, as Java's does with commitSync.
type member struct {
	client *kgo.Client
	lock   sync.Mutex
	// By partition, for the acknowledgements that were sent last.
	results []error
}

var errUnanswered = errors.New("an acknowledgement got no answer")

func newMember() *member {
	it := &member{results: make([]error, *partitions)}
	it.client = connect(
		kgo.ShareGroup(*name),
		kgo.ConsumeTopics(*name),
		kgo.ShareMaxRecords(int32(*maxRecords)),
		kgo.FetchMaxWait(fetchWait),
		// An acknowledgement would wait behind a fetch that was sent ahead.
		kgo.MaxConcurrentFetches(0),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
			it.lock.Lock()
			defer it.lock.Unlock()
			for _, result := range results {
				if earlier := it.results[result.Partition]; earlier == nil || earlier == errUnanswered {
					it.results[result.Partition] = result.Err
				}
			}
		}),
	)
	return it
}

// accept appends the numbers of the records whose acceptance the broker confirmed.
func (it *member) accept(fetches kgo.Fetches, numbers []int) (_ []int, failure error) {
	it.lock.Lock()
	for partition := range it.results {
		it.results[partition] = errUnanswered
	}
	it.lock.Unlock()
	it.client.MarkAcks(kgo.AckAccept)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	check(it.client.FlushAcks(ctx))

	it.lock.Lock()
	defer it.lock.Unlock()
	fetches.EachRecord(func(record *kgo.Record) {
		if err := it.results[record.Partition]; err != nil {
			failure = err
		} else {
			numbers = append(numbers, numberOf(record.Value))
		}
	})
	return numbers, failure
}

type shareGroup []*member

func newShareGroup() shareGroup {
	group := make(shareGroup, *consumers)
	for index := range group {
		group[index] = newMember()
	}
	return group
}

func (shareGroup) fill(first, end int) { produce(first, end, nil) }

func (group shareGroup) workers() int { return len(group) }

func (group shareGroup) take(ctx context.Context, worker int, numbers []int) ([]int, error) {
	fetches := group[worker].client.PollFetches(ctx)
	if err := fetches.Err(); err != nil && ctx.Err() == nil {
		return nil, err
	}
	return group[worker].accept(fetches, numbers)
}
